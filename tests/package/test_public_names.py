"""A released name stays, and is documented as it is."""

import ast
import inspect
import re

import pytest
from public_objects import public_modules, public_objects

NAMES = {
    "": "Acquisition AcquisitionError BudgetedDeferral GroupUnavailable GuaranteedLoss "
    "GuaranteedRecall "
    "MissingCostlyFeaturesError ModelRouter "
    "MultiStageClassifier MultiStageRegressor MultiStageScorecard OptimalQuantizer "
    "QuantizedClassifier "
    "SurrogateDivergence TwoStageClassifier TwoStageClassifierCV TwoStageRegressor "
    "TwoStageWarning cost_path",
    ".baselines": "ConfidenceCascade CrossEntropyTwoStage LearningToDefer",
    ".divergence": "DivergenceConditions MarginLoss check_conditions f_divergence get_loss "
    "loss_from_divergence universally_equivalent",
    ".inspection": "CostCurveDisplay DecisionCurveDisplay "
    "DeferralCurveDisplay Monitor MonitorReport PolicyReport "
    "PurchaseFlowDisplay RoutingDisplay SpendCurveDisplay acquire check_pipeline compare_policies "
    "defer explain_purchases group_values next_purchase predict_on_demand start",
    ".losses": "cross_entropy_c_loss hinge_c_loss zero_one_c_loss",
    ".metrics": "estimate_risk make_risk_scorer two_stage_risk",
    ".neural": "CrossEntropyCLoss HingeCLoss SumToZeroLinear TwoStageMLPClassifier",
    ".oracles": "FiniteTask GaussianTask MultiStageTask RiskReport SlantedSigmoidTask "
    "excess_risk_bound",
    ".solvers": "HingeSolution solve_hinge",
}
OBJECTS = public_objects()


def test_every_public_module_exports_the_pinned_names():
    found = {module.__name__: sorted(module.__all__) for module in public_modules()}
    assert found == {f"sklearn_twostage{module}": names.split() for module, names in NAMES.items()}


def own_methods(cls):
    """Yield the public methods that this package wrote, inherited ones included."""
    for name in dir(cls):
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        generated = re.fullmatch(r"set_\w+_request", name)
        ours = owner.__module__.startswith("sklearn_twostage") and not generated
        method = getattr(cls, name) if ours and name[0] != "_" else None
        if inspect.isroutine(method) and callable(method):  # a cached property is not callable
            yield name, method


CALLABLES = OBJECTS | {
    f"{name}.{method_name}": method
    for name, found in OBJECTS.items()
    if inspect.isclass(found)
    for method_name, method in own_methods(found)
}


def entries(documented, section):
    """Return the names in a numpydoc section, each with what follows its colon."""
    text = inspect.getdoc(documented) + "\n"
    body = re.search(rf"^{section}\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)", text, re.M | re.S)
    lines = [line.partition(" : ") for line in body[1].splitlines()] if body else []
    return {
        name.strip("\\*"): kind
        for names, _, kind in lines
        if names[:1].strip()
        for name in names.split(", ")
    }


@pytest.mark.parametrize("name", CALLABLES)
def test_the_docstring_matches_the_signature(name):
    found = CALLABLES[name]
    assert inspect.getdoc(found)
    if inspect.isclass(found) and getattr(found.__init__, "__objclass__", None):
        return  # an exception that takes only a message has no signature
    parameters = {
        key: parameter
        for key, parameter in inspect.signature(found).parameters.items()
        if key != "self" and key[0] != "_"
    }
    documented = entries(found, "Parameters")
    if not documented and inspect.isclass(found):  # a result, which users read but don't build
        assert set(parameters) <= set(entries(found, "Attributes"))
        return
    assert list(documented) == list(parameters)
    for key, parameter in parameters.items():
        stated = re.search(r"default=(.*)", documented[key])
        assert bool(stated) == (parameter.default is not parameter.empty), key
        if stated:
            assert ast.literal_eval(stated[1]) == parameter.default, key


@pytest.mark.parametrize("name", OBJECTS)
def test_the_docstring_has_an_example(name):
    assert ">>>" in OBJECTS[name].__doc__
