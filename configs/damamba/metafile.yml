Collections:
- Name: DA-Mamba
  Paper:
    Title: 'DA-Mamba: Learning Domain-Aware State Space Model for Global-Local Alignment in Domain Adaptive Object Detection'
Models:
- Name: damamba_c2b
  In Collection: DA-Mamba
  Config: configs/damamba/c2b.py
- Name: damamba_c2f
  In Collection: DA-Mamba
  Config: configs/damamba/c2f.py
- Name: damamba_c2f_dense
  In Collection: DA-Mamba
  Config: configs/damamba/c2f_dense.py
- Name: damamba_day2night
  In Collection: DA-Mamba
  Config: configs/damamba/day2night.py
- Name: damamba_demo
  In Collection: DA-Mamba
  Config: configs/damamba/demo.py
- Name: damamba_k2c
  In Collection: DA-Mamba
  Config: configs/damamba/k2c.py
- Name: damamba_photo2art
  In Collection: DA-Mamba
  Config: configs/damamba/photo2art.py
- Name: damamba_s2c
  In Collection: DA-Mamba
  Config: configs/damamba/s2c.py
- Name: damamba_voc2clipart
  In Collection: DA-Mamba
  Config: configs/damamba/voc2clipart.py
- Name: damamba_voc2comic
  In Collection: DA-Mamba
  Config: configs/damamba/voc2comic.py
