# S-LFTL: also cross-entropy on source images. Name them with --set source_data=FOLDER.
base: short
beta_source: 1
