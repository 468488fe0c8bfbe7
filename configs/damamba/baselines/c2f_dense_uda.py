_base_ = '../c2f_dense.py'

model = dict(ia_ssm=None, oa_ssm=None)
