# Table 11
_base_ = '../c2f.py'

model = dict(ia_ssm=dict(structure='serial'), oa_ssm=dict(structure='serial'))
