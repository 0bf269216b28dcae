"""How to seed, fit and feed an estimator of the user's, however its parts are nested."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import signature
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._data.tables import column_values, copy_of, is_frame, is_pandas
from .._data.warn import warn_caller
from .._typing import Floats, Table

_Committee = VotingClassifier | VotingRegressor | StackingClassifier | StackingRegressor


def parts_of(value: Any, *, frozen: bool = False) -> Iterator[Any]:
    """Yield an estimator and all that its parameters hold; inside frozen ones only if asked."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from parts_of(item, frozen=frozen)
    elif not isinstance(value, type) and (frozen or not isinstance(value, FrozenEstimator)):
        yield value
        if hasattr(value, "get_params"):
            yield from parts_of(list(value.get_params(deep=False).values()), frozen=frozen)


def _is_splitter(part: Any) -> bool:
    return hasattr(part, "get_n_splits")


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Clone an estimator, and seed each part of it that the user left unseeded."""
    estimator = clone(estimator)
    parts = list(parts_of(estimator))
    for_classes = _is(is_classifier, estimator) or not any(_is(is_regressor, p) for p in parts)
    for part in parts:
        settings = part.get_params(deep=False) if hasattr(part, "get_params") else {}
        if settings.get("random_state", 0) is None:
            part.set_params(random_state=seed)
        elif _is_splitter(part) and getattr(part, "random_state", 0) is None:
            part.random_state = seed if getattr(part, "shuffle", True) else None
        elif isinstance(part, TargetEncoder) and _shuffles_unseeded(settings):
            splitter = (
                StratifiedKFold if for_classes and part.target_type != "continuous" else KFold
            )
            part.set_params(cv=splitter(part.cv, shuffle=True, random_state=seed))
    return estimator


def _shuffles_unseeded(settings: dict[str, Any]) -> bool:
    # From scikit-learn 1.9 on, only a splitter can seed a TargetEncoder.
    is_unset = settings.get("random_state", "deprecated") == "deprecated"
    return is_unset and isinstance(settings["cv"], int) and bool(settings.get("shuffle", True))


def check_usable(estimator: Any, weight: Floats | None) -> None:
    """Refuse a stage that buys, and warn of one that can't take the weights."""
    for part in parts_of(estimator, frozen=True):
        buys = hasattr(part, "fit") and hasattr(part, "acquire")
        if buys and not isinstance(part, FrozenEstimator):
            raise TypeError(
                f"A stage must not be or hold a {type(part).__name__}, since nothing would count "
                "what it spends. To buy in several steps, use MultiStageClassifier or "
                "MultiStageRegressor."
            )
    if (
        weight is not None
        and not isinstance(estimator, FrozenEstimator)
        and not _weighable(estimator)
    ):
        warn_caller(
            f"{type(estimator).__name__} takes no sample_weight, so the weights apply only to "
            "the rest of the model, be they yours or those that make up for selective buying. Use "
            "an estimator whose every predictor takes them, and no sampler."
        )


def weight_parameter(estimator: Any) -> str | None:
    """Return the name under which ``fit`` takes weights; a Pipeline's go to its last step."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = weight_parameter(last) if hasattr(last, "fit") else None
        return inner and f"{name}__{inner}"
    if isinstance(estimator, _Committee):  # it hands the weights on under that very name
        members = [
            *dict(estimator.estimators).values(),
            getattr(estimator, "final_estimator", None),
        ]
        names = {weight_parameter(member) for member in members if hasattr(member, "fit")}
        return "sample_weight" if names == {"sample_weight"} else None
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    return weight_parameter(estimator.estimator) if _is_search(estimator) else None


def _is_search(estimator: Any) -> bool:
    # A threshold tuner also refits, but takes weights and groups only through routing.
    refits = hasattr(estimator, "refit") and hasattr(estimator, "estimator")
    return refits and not hasattr(estimator, "response_method")


def _is(test: Callable[[Any], bool], part: Any) -> bool:
    return hasattr(part, "__sklearn_tags__") and test(part)


def _predicts(part: Any) -> bool:
    return _is(is_classifier, part) or _is(is_regressor, part)


def _splits_by_groups(value: Any) -> bool:
    splitters = filter(_is_splitter, parts_of(value))
    return any(get_routing_for_object(part).consumes("split", ["groups"]) for part in splitters)


def _group_parameters(estimator: Any) -> list[str] | None:
    """Return the names under which ``fit`` takes groups, or None if only routing gets them in."""
    if not _splits_by_groups(estimator):
        return []
    if isinstance(estimator, Pipeline):
        steps = {name: _group_parameters(step) for name, step in estimator.steps}
        if None in steps.values():
            return None
        return [f"{name}__{inner}" for name, own in steps.items() for inner in own or ()]
    takes_them = _is_search(estimator) or isinstance(estimator, RFECV)
    takes_them |= has_fit_parameter(estimator, "groups")
    is_nested = _splits_by_groups(getattr(estimator, "estimator", None))
    return ["groups"] if takes_them and not is_nested else None


def _can_route(estimator: Any) -> bool:
    try:
        for part in parts_of(estimator):
            if hasattr(part, "get_metadata_routing"):
                part.get_metadata_routing()
    except NotImplementedError:  # as AdaBoost says
        return False
    return True


def _weighable(estimator: Any) -> bool:
    """Tell whether weights can reach the predictors, by name or through metadata routing."""
    if any(hasattr(part, "fit_resample") and not _predicts(part) for part in parts_of(estimator)):
        return False  # a sampler changes the rows, but not their weights
    predictors = [part for part in parts_of(estimator) if _predicts(part)]
    innermost = [part for part in predictors if sum(map(_predicts, parts_of(part))) == 1]
    takes = [has_fit_parameter(part, "sample_weight") for part in innermost]
    by_routing = bool(takes) and all(takes) and _can_route(estimator)
    return weight_parameter(estimator) is not None or by_routing


def _weighted_scoring(scoring: Any) -> Any:
    """Return a search's ``scoring``, in any of its forms, with a request for the weights."""
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: _weighted_scoring(own) for name, own in scoring.items()}
    scorer = get_scorer(scoring)
    can_ask = hasattr(scorer, "set_score_request")  # a plain function can't
    return scorer.set_score_request(sample_weight=True) if can_ask else scorer


def _request_weights(estimator: Any) -> None:
    """Route the weights to the predictors and scorers, and to no transformer."""
    for part in parts_of(estimator):
        if hasattr(part, "estimator") and (scoring := getattr(part, "scoring", None)):
            part.scoring = _weighted_scoring(scoring)
        for method in ("fit", "score"):
            setter = getattr(part, f"set_{method}_request", None)
            if setter and "sample_weight" in signature(setter).parameters:
                setter(sample_weight=_predicts(part))


def fit_weighted(
    estimator: Any,
    table: Table,
    labels: np.ndarray,
    weight: Floats | None,
    method: str = "fit",
    groups: np.ndarray | None = None,
) -> Any:
    """Call ``fit`` or ``fit_transform``, with the weights and the groups that it can use."""
    names = [] if groups is None else _group_parameters(estimator)
    weighs = weight is not None and _weighable(estimator)
    name = weight_parameter(estimator) if weighs else None
    # Not every estimator supports routing, so it carries only what has no other way in.
    routed = names is None or (weighs and name is None)
    metadata: dict[str, Any] = dict.fromkeys(
        ["groups"] if names is None or (routed and names) else names, groups
    )
    with config_context(enable_metadata_routing=routed):
        if weighs:
            metadata["sample_weight" if routed or name is None else name] = weight
        if weighs and routed:
            _request_weights(estimator)
        return getattr(estimator, method)(as_input_of(estimator, table), labels, **metadata)


def scores_pairs(classifier: Any) -> bool:
    """Tell whether ``decision_function`` has a column for each pair of classes, as an SVC may."""
    if isinstance(classifier, FrozenEstimator):
        return scores_pairs(classifier.estimator)
    if isinstance(classifier, Pipeline):
        return scores_pairs(classifier[-1])
    for name in ("best_estimator_", "final_estimator_", "estimator_"):
        if hasattr(classifier, name):
            return scores_pairs(getattr(classifier, name))
    return getattr(classifier, "decision_function_shape", None) == "ovo"


_POLARS_LEVELS = ("Categorical", "Enum")


def types_of(table: Table) -> dict[Any, Any]:
    """Return the type of each categorical column, and in pandas of booleans and numbers too."""
    if is_frame(table) and not is_pandas(table):
        schema = table.schema.items()
        return {name: kind for name, kind in schema if type(kind).__name__ in _POLARS_LEVELS}
    kinds = table.dtypes.items() if is_pandas(table) else ()
    return {name: kind for name, kind in kinds if kind.name == "category" or kind.kind in "biuf"}


def with_types(table: Table, types: dict[Any, Any] | None) -> Table:
    """Return a copy whose plain values have their types of fit. New values become new levels."""
    table = copy_of(table)
    if not types or not is_frame(table):
        return table
    if not is_pandas(table):
        return _with_polars_types(table, types)
    for name, given in table.dtypes.items():
        if (kind := types.get(name)) is None or _is_of_polars(kind):
            continue
        if kind.name == "category" and given.name != "category":
            values = table[name].astype(object)
            unseen = values[values.notna() & ~values.isin(kind.categories)].unique().tolist()
            levels = [*kind.categories, *unseen] if unseen else kind.categories
            table[name] = values.astype(type(kind)(levels, kind.ordered))
        elif kind.name not in ("category", given.name) and given.name in ("object", "boolean"):
            with suppress(TypeError, ValueError):  # text is the estimator's to refuse
                numbers = np.where(table[name].isna(), np.nan, table[name]).astype(np.float64)
                is_flag = kind.kind == "b" and np.isin(numbers, [0, 1]).all()
                table[name] = numbers.astype(bool) if is_flag else numbers
    return table


def _is_of_polars(kind: Any) -> bool:
    return hasattr(kind, "base_type")


def _with_polars_types(table: Table, types: dict[Any, Any]) -> Table:
    for name, given in table.schema.items():
        if str(given) == "String" and _is_of_polars(types.get(name)):
            kind = types[name]
            if type(kind).__name__ == "Enum":
                values = table[name].drop_nulls().unique(maintain_order=True)
                kind = type(kind)(list(dict.fromkeys([*kind.categories, *values])))
            table = table.cast({name: kind})
    return table


def text_reader(estimator: Any) -> Any:
    """Return the text vectorizer that receives an estimator's input as it is, if there is one."""
    if isinstance(estimator, Pipeline | FeatureUnion):
        parts = estimator.steps if isinstance(estimator, Pipeline) else estimator.transformer_list
        active = (part for _, part in parts if part is not None and not isinstance(part, str))
        return text_reader(next(active, None))
    if hasattr(estimator, "estimator"):  # frozen, searched, calibrated, one against the rest
        return text_reader(estimator.estimator)
    if isinstance(estimator, _Committee):
        return next(filter(None, (text_reader(part) for _, part in estimator.estimators)), None)
    reads_text = hasattr(estimator, "build_analyzer")
    return estimator if reads_text and not get_tags(estimator).input_tags.two_d_array else None


def as_input_of(estimator: Any, table: Table) -> Any:
    """Give a text vectorizer its documents, since it would read a frame's column names."""
    if (estimator := text_reader(estimator)) is None:
        return table
    if table.shape[1] != 1:
        raise ValueError(
            f"{type(estimator).__name__} reads one column of text, but its stage has "
            f"{table.shape[1]} columns. Wrap it in a ColumnTransformer that names the column."
        )
    return column_values(table, 0)[0]
