# Pascal VOC 2007 + 2012 to Comic2k, on their six shared classes.
_base_ = './voc2clipart.py'

classes = ['bicycle', 'bird', 'car', 'cat', 'dog', 'person']
comic = dict(root=f'{_base_.data_root}/comic', download=_base_.clipart.download.replace('clipart', 'comic'))

model = dict(classes=classes)
train_dataloader = dict(
    dataset=dict(
        classes=classes, source=dict(drop_other_classes=True), target=dict(reader=dict(comic, splits=['train']))
    )
)
test_dataloader = dict(dataset=dict(classes=classes, reader=dict(comic, splits=['test'])))
