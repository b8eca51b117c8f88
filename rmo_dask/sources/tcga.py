"""The label of each TCGA project. Where the published model has the tissue, it is that one's."""

_PROJECTS = {
    "adrenal cortex": "ACC",
    "bile duct": "CHOL",
    "bladder": "BLCA",
    "breast": "BRCA",
    "cervix": "CESC",
    "colorectum": "COAD READ",
    "germ cell": "TGCT",
    "glioma": "GBM LGG",
    "head and neck": "HNSC",
    "kidney": "KICH KIRC KIRP",
    "leukaemia": "LAML",
    "liver": "LIHC",
    "lung": "LUAD LUSC",
    "lymphoma": "DLBC",
    "melanoma": "SKCM",
    "mesothelioma": "MESO",
    "oesophagus": "ESCA",
    "ovary": "OV",
    "pancreas": "PAAD",
    "paraganglioma": "PCPG",
    "prostate": "PRAD",
    "sarcoma": "SARC",
    "stomach": "STAD",
    "thymus": "THYM",
    "thyroid": "THCA",
    "uterus": "UCEC UCS",
    "uveal melanoma": "UVM",
}
PROJECT_LABELS = {
    f"TCGA-{code}": label for label, codes in _PROJECTS.items() for code in codes.split()
}
