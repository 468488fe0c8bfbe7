# Table 7
_base_ = '../c2f.py'

model = dict(ia_ssm=dict(prompt=False), oa_ssm=None)
