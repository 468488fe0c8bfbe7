Collections:
- Name: DGMamba
  Paper:
    Title: 'DGMamba: Domain Generalization via Generalized State Space Model'
Models:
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
