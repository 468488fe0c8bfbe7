# Table 6
_base_ = '../c2f.py'

model = dict(ia_ssm=dict(type='GCBlock'), oa_ssm=dict(type='GCBlock'))
