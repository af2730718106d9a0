"""Detects a mention that is only a standard of comparison: "the cone tapers like a carrot"."""

import re

from unlearn_plugins.tasks.concept_vqa.english import build_alternation
from unlearn_plugins.tasks.concept_vqa.lexical.senses import ATTRIBUTE_DOMAINS, SHAPE, get_option_pattern
from unlearn_plugins.tasks.concept_vqa.lexical.text import IMAGE_LOCATION, IMAGE_NOUN, NOUN_PHRASE_START, Context

# These markers govern the rest of their clause: "smaller than those in soccer".
_CLAUSE_MARKER = re.compile(
    build_alternation(
        r"than(?<!other_than)(?<!less_than)(?!_(?:a_little|\d+|one|two|three|four|five|six|ten|a_dozen)\b) unlike "
        r"as_\w+(?:,?_(?:and_)?\w+)?_as(?<!well_as)(?<!far_as) compar\w+_(?:to|with) akin_to reminiscent_of "
        r"reminds?_\w+_of similar(?:_in_\w+)?_to resemblance_to differ\w*(?:_\w+)?_from the_way(?!_to) "
        r"as_if(?=_\w+_were) (?:much|just)_as as_(?:in|with|one|you|when|on) the_same(?:_\w+){1,3}_as "
        r"(?<!looks_)like_(?:someone|somebody|a_person|people|that_of|those|the_ones?|in|when) (?:bring|call)s?_to_mind"
    )
    + r" (?:(?!(?:and|with|while|so|(?<!one )(?<!who )(?<!they )(?:is|are)|wears|holds|sits|lies|stands)\b)[\w'-]+ "
    r"){0,7}\"?$"
)
_PROPERTY = (
    r"(?:size|shape|colou?r|hue|orange|red|yellow|green|brown|length|height|weight|width|bulk|proportions|dimensions"
    r"|texture|smell|scent|taste|flavou?r|crunch|feel|look|appearance|form|outline|curve|build|grace|speed|gait|manner"
    r"|style|fashion|air|loyalty|agility|consistency|warmth|strength|shine|sheen|grain|gleam|glow|sparkle|luster|polish"
    r"|finish|clarity|transparency|durability|\w+ness)"
)
_PHRASE_MARKER = re.compile(
    build_alternation(
        rf"{_PROPERTY}_of(?=_an?\b) (?:is|are|has|have|with|gives?)_(?:all_)?the_(?:\w+_)?{_PROPERTY}_of(?!_the) "
        r"(?:size|shine|sheen|grain|gleam|clarity|transparency|strength)_of(?!_the) evok\w+ mimic\w* imitat\w+ "
        r"simulat\w+ emulat\w+ resembl\w+ recall\w* rival\w* dwarf\w* outweigh\w* echo\w* "
        r"(?:mistaken?|mistook|confused?|taken?)_(?:\w+_)?(?:for|with) pass(?:es|ing)?_(?:\w+_off_)?(?:for|as) "
        r"too_\w+_(?:to_be|for) (?:cousin|relative|imitation|relation|ancestor|descendant|offshoot|forerunner"
        r"|precursor|rival|answer|equivalent|counterpart|suggestive|evocative|redolent|tastes?|smells?)_(?:of|to) "
        r"(?:alternative|similarity|rise|analogous|likened|approach\w*)_to cross_between(?:_\w+){0,3} "
        r"(?:substitute|replacement|stand-in|stands?_in|ringer)_for (?:inspired|modell?ed|named)_(?:by|on|after) "
    )
    + rf" {NOUN_PHRASE_START}"
)
_DEPICTION = re.compile(
    r"(?:^|\b(?:shows|highlights|captures|depicts|features|displays|on|takes) )the (?:(?!is|has)\w+ )?$"
)
_ELLIPTICAL_VERB = re.compile(r"(?:'s)?(?:(?: [\w']+){0,2} (?:do|does|would|might)\b(?! not)| \w+s (?:on|in) an? )")
_LIKE = re.compile(rf"(?P<prefix>.*)\blike (?:(?:an? )?(?:\w+ )?\w+ of |an? \w+'s )?{NOUN_PHRASE_START}")
# After any other word, a final "as a carrot" is a simile.
_IDENTIFYING_AS = build_alternation(
    r"such well far much describ\w+ identif\w+ known? classif\w+ categori\w+ recogni\w+ label\w* refer\w* interpret\w+ "
    r"seen? view\w* reads? regard\w* perceiv\w+ strikes? across off appears? present\w* count\w* qualif\w+ registers? "
    r"list\w+ given? confirm\w* name\w* mark\w* stands?"
)
_LOOKS = (
    r"(?:\w+ly |sure |does )?(?:looks?|seems?|appears?|looked"
    r"|(?<=it )feels?)(?: (?:\w+ly|a lot|very much|just|to me|more|most))? $"
)
_PLAIN_SUBJECT = build_alternation(
    f"it this that(?<!\\w_that) these they what he she object item subject thing fruit vegetable animal {IMAGE_NOUN}"
)
# After one of these nouns, "like" introduces an example: "warm colors like red".
_CATEGORY = re.compile(
    r"\b(?:(?:item|object|thing|fruit|vegetable|animal|pet|vehicle|instrument|garment|shape|element|detail|colou?r|hue"
    r"|tone|shade|material|sport|game|emotion|feeling|food)s?|accessories|produce|clothing|clothes),? $"
)
_SUFFIX = re.compile(
    r"-(?:like|esque|ish|style|sized?|shaped|colou?red|hued|toned|themed|inspired|look|looking|effect|patterned|print"
    r"|smooth|hard|thin|tough|clear)\b|[- ](?:flavou?red|scented|shaped|sized|themed|lookalike)\b(?! like| as| with)"
    r"| (?:look|effect|print)\b(?=(?: \w+)?\W*$)"
)


def is_comparison(context: Context, domain: str) -> bool:
    before = context.before
    if suffix := _SUFFIX.match(context.after):
        if "shaped" in suffix[0]:
            return not SHAPE.fullmatch(context.name)
        if re.match(r"-(?:colou?red|hued|toned|themed|pattern)| print", suffix[0]):
            return domain != "color"
        return not (domain in ATTRIBUTE_DOMAINS and suffix[0] in ("-ish", "-looking"))
    if re.search(r"\b(?:relat\w+|cousin|ancestor) (?:to|of) the $", before):  # This "the horse" is the species.
        return domain == "object"
    is_outline = SHAPE.fullmatch(context.name) and re.search("shape|(?:form|outline) of", before)
    if is_outline or (context.is_definite and not before.endswith("the way ")):
        return False
    if re.search(r"\b(?:as|the way) (?:an? )?$", before) and _ELLIPTICAL_VERB.match(context.after):
        return True
    if re.search(r"\w as (?:an? )?(?:(?:old|\w+ed|(?<=a )\w+) )?$", before) and context.after[:1] in ("", ","):
        return not re.search(_IDENTIFYING_AS, before)
    if re.search(r"\bas $", before) and context.after.startswith(" as "):  # "As red as a tomato" is red.
        return False
    if marker := _PHRASE_MARKER.search(before):
        # An emotion is nothing but its appearance, and "it shows the texture of a banana" is about a banana.
        is_depicted = re.match(rf"{_PROPERTY} of ", marker[0]) and _DEPICTION.search(before[: marker.start()])
        return not is_depicted and (domain != "emotion" or bool(re.match("too|mist|confus|pass|take", marker[0])))
    if _CLAUSE_MARKER.search(before) and not re.search(r"\bother\b", before):
        return not (domain == "object" and re.search(r"\bmore \w+ than $", before))
    if like := _LIKE.match(before):
        return _is_simile(like["prefix"], context, domain)
    return domain == "sport" and _describes_other_sport(context)


def _is_simile(prefix: str, context: Context, domain: str) -> bool:
    """`prefix` is the clause up to "like". "It looks like a hat" identifies, and so is no simile."""
    if re.search(_LOOKS, prefix):
        if re.search(r"\b(?:to|that|which) (?:look|feel)\w* $", prefix) and not re.search("thing|object|item", prefix):
            return True
        subject = rf"(?:^\W*|, |{_PLAIN_SUBJECT} |(?:thing|object|item) \w+ |{IMAGE_LOCATION} ){_LOOKS}"
        return (domain == "object" or prefix.endswith(" just ")) and not re.search(subject, prefix)
    are_both_plural = re.search(r"[^is]s,? $", prefix) and re.search(r"[^su]s$", context.name)
    return not (are_both_plural or _CATEGORY.search(prefix) or re.search(r"\b(?:i|you|we) (?:\w+ )?$", prefix))


def _describes_other_sport(context: Context) -> bool:
    """True for "padel, which borrows its scoring from tennis". False for "football, which some call soccer"."""
    sports, before = get_option_pattern("sport"), context.sentence_before
    is_alias = re.search(r"\b(?:call|known|nam|refer|form|kind|type|version|varia)", before)
    return bool(sports and re.search(rf"{sports.pattern}(?:,? (?:which|whose|where)|, an?) ", before) and not is_alias)
