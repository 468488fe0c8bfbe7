_base_ = './pacs_resnet18.py'

custom_hooks = [
    dict(
        type='PatchRefiningHook', layer='backbone.timm_model.maxpool', cam_layer='backbone.timm_model.layer3', start=100
    )
]
