_base_ = './photo2art_teacher.py'

model = dict(objectives=dict(teacher=dict(encoder=dict(zoom=1.3))))
