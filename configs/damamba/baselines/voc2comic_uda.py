_base_ = '../voc2comic.py'

model = dict(ia_ssm=None, oa_ssm=None)
