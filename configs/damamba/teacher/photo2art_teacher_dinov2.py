# With better labels, the teacher can afford to take more of them, and sooner.
_base_ = './photo2art_teacher.py'

model = dict(objectives=dict(teacher=dict(encoder=dict(zoom=1.3), recall=(0.8, 1.0), thresholds=(0.05, 0.7))))
