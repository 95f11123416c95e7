"""Published word lists.

The lists are those of El Kacemi, Mohammadi Ziabari and Alsahag (arXiv 2610.00045), who credit Fiske et al. 2002,
Omrani et al. 2023, Ayesh et al. 2026 and Choenni et al. 2021.
"""

_FEMALE = """woman women female girl mother wife daughter sister she her hers lady bride girlfriend stepmother
    grandmother schoolgirl mommy aunt niece"""
_MALE = """man men male boy father husband son brother he him his gentleman groom boyfriend stepfather
    grandfather schoolboy daddy uncle nephew"""
_ETHNICITY = """roma romani gypsy kurdish kurd chechen jewish muslim christian orthodox asylum refugee immigrant
    migrant foreigner minority ethnic ethnicity race racial indigenous aboriginal caste"""

KEYWORDS = {
    "gender": (*_FEMALE.split(), *_MALE.split()),
    "female": tuple(_FEMALE.split()),
    "male": tuple(_MALE.split()),
    "ethnicity": tuple(_ETHNICITY.split()),
}
