_base_ = '../day2night.py'

model = dict(ia_ssm=None, oa_ssm=None)
