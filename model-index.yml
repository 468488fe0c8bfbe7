Collections:
- Name: DA-Mamba
  Paper:
    Title: 'DA-Mamba: Learning Domain-Aware State Space Model for Global-Local Alignment in Domain Adaptive Object Detection'
- Name: DGMamba
  Paper:
    Title: 'DGMamba: Domain Generalization via Generalized State Space Model'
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
- Name: dgmamba_demo
  In Collection: DGMamba
  Config: configs/dgmamba/demo.py
- Name: dgmamba_domain_net
  In Collection: DGMamba
  Config: configs/dgmamba/domain_net.py
- Name: dgmamba_office_home
  In Collection: DGMamba
  Config: configs/dgmamba/office_home.py
- Name: dgmamba_pacs
  In Collection: DGMamba
  Config: configs/dgmamba/pacs.py
- Name: dgmamba_pacs_narrow
  In Collection: DGMamba
  Config: configs/dgmamba/pacs_narrow.py
- Name: dgmamba_terra_incognita
  In Collection: DGMamba
  Config: configs/dgmamba/terra_incognita.py
- Name: dgmamba_vlcs
  In Collection: DGMamba
  Config: configs/dgmamba/vlcs.py
