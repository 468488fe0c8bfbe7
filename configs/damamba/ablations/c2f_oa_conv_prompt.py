# Table 8
_base_ = '../c2f.py'

model = dict(oa_ssm=dict(ssm=False), ia_ssm=None)
