# Tables 6 and 8
_base_ = '../pacs.py'

custom_hooks = []
