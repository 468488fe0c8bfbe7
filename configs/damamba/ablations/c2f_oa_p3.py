# Table 9
_base_ = '../c2f.py'

model = dict(oa_ssm=dict(levels=[0]), ia_ssm=None)
