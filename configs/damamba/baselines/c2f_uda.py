_base_ = '../c2f.py'

model = dict(ia_ssm=None, oa_ssm=None)
