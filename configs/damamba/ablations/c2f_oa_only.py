# Table 4
_base_ = '../c2f.py'

model = dict(ia_ssm=None)
