"""The rules that rate a report, in English, Spanish and Italian. The gravest sign that is not negated wins."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

RATED_TEXT = 20_000


class Level(NamedTuple):
    priority: str
    model: str


LEVELS = {
    "critical": Level("urgent", "opus"),
    "high": Level("high", "opus"),
    "medium": Level("normal", "sonnet"),
    "low": Level("low", "sonnet"),
}
"""Gravest first."""

_SERVICE = "prod|production|server|servers|site|service|api|database|db|app|system"
_SERVICIO = "produccion|servidor|servicio|sitio|sistema|web|api|app|aplicacion|datos"

# Patterns over whole words, in lower case and without accents. An underscore stands for a space.
# Where two start at the same word, the earlier wins.
_SIGNS = {
    "low": r"""
        typos? | misspell(ed|t|ing|ings) | spelling(_(errors?|mistakes?))? | cosmetics? | enhancements? | nitpicks?
        | nice_to_have | feature_requests? | wording
        | erratas? | error(es)?_(tipografic|ortografic)os? | (error(es)?|faltas?)_de_ortografia | cosmetic[oa]s?
        | estetic[oa]s? | mejoras? | sugerencias?
        | refus[oi] | error[ei]_(di_battitura|di_ortografia|ortografic[oi]) | (cosm|est)etic(i|he)
        | migliori[ae] | migliorament[oi] | suggeriment[oi]
    """,
    "critical": rf"""
        critical(?!_(section|path)) | critic[oa] | outages? | crash(es|ed|ing)? | segfault(s|ed)? | segmentation_fault
        | (is|are|went|goes)_down | ({_SERVICE})_down | data_(loss|corruption) | loss_of_data
        | (los(e|es|t|ing)|corrupt(s|ed)?)_(\w+_){{0,3}}data
        | data_((is|was|gets|got)_)?(lost|corrupted) | security | vulnerabilit(y|ies) | (sql|command)_injection | xss
        | (leak(s|ed|ing)?|expos(es|ed))_(\w+_){{0,2}}(passwords?|credentials|secrets?|tokens?)
        | caidas? | (se|esta|estan|{_SERVICIO})_(ha_)?(caen?|cayo|cayeron|caid[oa]s?) | se_cuelga | crashea\w*
        | fuera_de_servicio | interrupcion_del_servicio | (perdidas?|corrupcion)_de_(los_)?datos
        | (pierden?|perdieron|perdido|perdimos)_(\w+_){{0,2}}datos | seguridad | vulnerabilidad(es)? | inyeccion_sql
        | crash(a|ano|ato|ata) | si_pianta | fuori_servizio | disservizio | interruzione_del_servizio | e_(giu|down)
        | (perdit[ae]|corruzione)_(di_|dei_)?dati | (perde|perdono|pers[oi])_(\w+_){{0,2}}dati | dati_(persi|corrotti)
        | sicurezza | vulnerabilita
    """,
    "mention": r"""
        error_(messages?|pages?|texts?|dialogs?) | (mensajes?|pagina)_de_error | (messaggio?|pagina)_(di|d)_errore
    """,
    "high": r"""
        errors? | exceptions? | tracebacks? | fail(s|ed|ing|ures?)? | broken? | breaks | regress(ions?|ed)
        | (not|no_longer|stopped)_work(s|ing)? | hangs | deadlocks?
        | errores | excepcion(es)? | fall(a|an|as|o|os|ando|ado|aron) | rot[oa]s? | rompe | rompio | regresion(es)?
        | no_funcionan? | dejo_de_funcionar
        | error[ei] | eccezion[ei] | fallisc(e|ono) | fallit[oaie] | falliment[oi] | rott[oaie] | guast[oi]
        | regression[ei] | non_funziona(no)?
    """,
    "medium": r"""
        bug(s|gy)? | wrong(ly)? | incorrect(ly)? | unexpected(ly)?
        | incorrect[oa]s? | inesperad[oa]s? | equivocad[oa]s? | errone[oaie]s? | mal
        | bac(o|hi) | sbagliat[oaie] | errat[oie] | inattes[oaie] | inaspettat[oaie] | imprevist[oaie]
    """,
}
_ANY_SIGN = "|".join(f"(?P<{level}>{signs.replace('_', '[ ]')})" for level, signs in _SIGNS.items())
_SIGN = re.compile(rf"\b(?:{_ANY_SIGN})\b", re.VERBOSE)

_NEGATION = re.compile(
    "no|not|never|without|nor|neither|nothing|zero|sin|ni|nunca|ninguna?|nada|tampoco|non|senza|nessun[ao]?|niente|mai"
)
# What may stand between a negation and its sign: "not a real security issue", "no ha habido ninguna caída".
_FILLER = re.compile(
    "an?|any|the|real(ly)?|actual(ly)?|known|major|longer|more|signs?|evidence|risk|of|is|was|be(en)?|caus(es?|ing)|seen"
    "|hay|hubo|ha|habido|es|un[ao]?|de|se|esta|causa|provoca|riesgo|problema"
    "|ci?|e|sono|stat[oaie]|alcuna?|di|si|va|in|rischio"
)
# A negation carries over to the next sign across one of these: "no crash or data loss".
_ALSO = frozenset(("or", "o", "u", "ne"))
# It does not carry over across one of these, although they are fillers.
_NEW_STATEMENT = frozenset(("e", "causa", "causes"))

_EXCEPTION_NAME = re.compile(r"\b[A-Z][A-Za-z]{0,60}(?:Error|Exception)\b")
_CODE = re.compile(r"\w_\w|/[^/]*/|\w\.[a-z]{1,4}\b")
_ACCENTS = re.compile("[\u0300-\u036f]")
_CLAUSE_END = re.compile(r"[.,;:!?()\n\u2014]| - ")


class Rating(NamedTuple):
    severity: str
    signs: tuple[str, ...]
    """The words that decided. With none, the severity is medium."""


def rate(text: str) -> Rating:
    found: dict[str, list[str]] = {level: [] for level in _SIGNS}
    for clause in _CLAUSE_END.split(_prose(text[:RATED_TEXT])):
        for level, sign in _affirmed_signs(clause):
            found[level].append(sign)
    # Naming an error message reports an error, except in a report such as "a typo in the error message".
    if not found["low"]:
        found["high"] += found["mention"]
    severity = next((level for level in LEVELS if found[level]), "medium")
    return Rating(severity, tuple(dict.fromkeys(found[severity])))


def _affirmed_signs(clause: str) -> Iterator[tuple[str, str]]:
    """The level and the words of each sign in a clause that is not negated."""
    clause = " ".join(re.findall(r"\w+", clause))
    last_end = 0
    negated = False
    for sign in _SIGN.finditer(clause):
        between = clause[last_end : sign.start()].split()
        negated = _is_negated(between, last_was_negated=negated)
        last_end = sign.end()
        if not negated:
            yield str(sign.lastgroup), sign[0]


def _prose(text: str) -> str:
    """Reduce a text to plain lower-case words. Names of files and functions go, since `security.py` is no breach."""

    def comma_for_code(word: re.Match[str]) -> str:
        return "," if _CODE.search(word[0]) else word[0]

    text = _EXCEPTION_NAME.sub(" error ", text)
    text = re.sub(r"\S+", comma_for_code, text)
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return re.sub(r"n['\u2019]t\b|(?<=does|.did)nt\b", " not", text)


def _is_negated(between: list[str], last_was_negated: bool) -> bool:
    """Whether a sign is negated, given the words between the last sign and this one."""
    telling = [word for word in between if not _FILLER.fullmatch(word)]
    if not telling:
        return last_was_negated and _NEW_STATEMENT.isdisjoint(between)
    if _NEGATION.fullmatch(telling[-1]):
        return True
    return last_was_negated and len(telling) <= 2 and telling[-1] in _ALSO
