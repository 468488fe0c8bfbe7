# Table 4
_base_ = '../c2f.py'

model = dict(oa_ssm=None)
