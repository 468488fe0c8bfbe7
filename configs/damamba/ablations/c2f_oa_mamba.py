# Table 5
_base_ = '../c2f.py'

model = dict(oa_ssm=dict(type='MambaBlock'), ia_ssm=None)
