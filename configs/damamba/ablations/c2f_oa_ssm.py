# Table 8
_base_ = '../c2f.py'

model = dict(oa_ssm=dict(conv=False, prompt=False), ia_ssm=None)
