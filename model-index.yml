Import:
- configs/damamba/metafile.yml
- configs/dgmamba/metafile.yml
