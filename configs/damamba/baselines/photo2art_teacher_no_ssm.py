_base_ = '../teacher/photo2art_teacher.py'

model = dict(ia_ssm=None, oa_ssm=None)
