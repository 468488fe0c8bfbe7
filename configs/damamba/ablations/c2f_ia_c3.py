# Table 9
_base_ = '../c2f.py'

model = dict(ia_ssm=dict(stages=['stage2']), oa_ssm=None)
