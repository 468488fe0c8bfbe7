# Photo-Art-50, photos to art, sized for two CPU cores.
_base_ = '../_base_/damamba_resnet18.py'

classes = [
    'american flag', 'baseball bat', 'beer mug', 'boom box', 'butterfly', 'camel', 'covered wagon', 'crab',
    'desk globe', 'eiffel tower', 'elephant', 'fried egg', 'frying pan', 'giraffe', 'goldfish', 'hamburger',
    'headphones', 'horse', 'hot air balloon', 'hourglass', 'human skeleton', 'ice cream cone', 'ketch', 'laptop',
    'lightbulb', 'mandolin', 'menorah', 'mountain bike', 'palm tree', 'penguin', 'person', 'pyramid', 'refrigerator',
    'rotary phone', 'starfish', 'sunflower', 'superman', 'swan', 'teapot', 'teddy bear', 'teepee', 'tower of pisa',
    'umbrella', 'washing machine', 'watch', 'windmill', 'wine bottle', 'zebra', 'car', 'face',
]  # fmt: skip
side = 128

# Every arm has the teacher's augmentation and averaging, so that a gain is the method's.
model = dict(
    classes=classes,
    strong_views=dict(),
    objectives=dict(image=dict(reversal=1.0), instance=dict(reversal=1.0)),
    test_cfg=dict(nms_pre=1000, max_per_img=100),
)
default_hooks = dict(averaging=dict(always=True))

train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(type='Resize', scale=(side, side), keep_ratio=True),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackDetInputs'),
]
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(side, side), keep_ratio=True),
    dict(type='Pad', size=(side, side), pad_val=dict(img=(104, 116, 124))),
    dict(type='PackDetInputs'),
]
pack = dict(root=f'{_base_.data_root}/photo_art', download='the Photo-Art pack (see docs/benchmarks.md)')
photo_train, art_train, art_test = (
    dict(type='CocoReader', annotations=f'annotations/{split}.json', images=split, **pack)
    for split in ('photo_train', 'art_train', 'art_test')
)
train_dataloader = dict(
    batch_size=32,
    num_workers=0,
    dataset=dict(
        classes=classes,
        pipeline=train_pipeline,
        source=dict(reader=photo_train),
        target=dict(reader=dict(type='FolderReader', folder='art_train', **pack)),
    ),
)
test_dataloader = dict(
    batch_size=32, num_workers=0, dataset=dict(classes=classes, pipeline=test_pipeline, reader=art_test)
)
