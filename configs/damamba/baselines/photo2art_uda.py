_base_ = '../photo2art.py'

model = dict(ia_ssm=None, oa_ssm=None)
