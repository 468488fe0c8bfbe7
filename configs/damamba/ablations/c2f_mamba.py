# Tables 5 and 6
_base_ = '../c2f.py'

model = dict(ia_ssm=dict(type='MambaBlock'), oa_ssm=dict(type='MambaBlock'))
