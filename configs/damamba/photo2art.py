# Photo-Art-50, photos to art: a ResNet-18 under YOLO-World's S neck and head, sized for two CPU cores.
_base_ = '../_base_/damamba.py'

classes = [
    'american flag', 'baseball bat', 'beer mug', 'boom box', 'butterfly', 'camel', 'covered wagon', 'crab',
    'desk globe', 'eiffel tower', 'elephant', 'fried egg', 'frying pan', 'giraffe', 'goldfish', 'hamburger',
    'headphones', 'horse', 'hot air balloon', 'hourglass', 'human skeleton', 'ice cream cone', 'ketch', 'laptop',
    'lightbulb', 'mandolin', 'menorah', 'mountain bike', 'palm tree', 'penguin', 'person', 'pyramid', 'refrigerator',
    'rotary phone', 'starfish', 'sunflower', 'superman', 'swan', 'teapot', 'teddy bear', 'teepee', 'tower of pisa',
    'umbrella', 'washing machine', 'watch', 'windmill', 'wine bottle', 'zebra', 'car', 'face',
]  # fmt: skip
side = 128

model = dict(
    classes=classes,
    size='s',
    pretrained=None,
    centre_text=True,
    data_preprocessor=dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], pad_value=0),
    backbone=dict(
        type='mmpretrain.TIMMBackbone',
        model_name='resnet18.a1_in1k',
        features_only=True,
        out_indices=(2, 3, 4),
        pretrained=True,
    ),
    ia_ssm=dict(stages=['timm_model.layer2', 'timm_model.layer3', 'timm_model.layer4']),
    objectives=dict(
        image=dict(reversal=0.1, ramp=500),
        instance=dict(reversal=0.1, ramp=500),
        pseudo=dict(start=400, ramp=200, uncertain=0.02),
    ),
    test_cfg=dict(nms_pre=1000, max_per_img=100),
)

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

train_cfg = dict(max_epochs=10)
optim_wrapper = dict(
    type='FastOptimWrapper',
    optimizer=dict(_delete_=True, type='AdamW', lr=1e-3, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.3))),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=50),
    dict(type='CosineAnnealingLR', convert_to_iter_based=True),
]
