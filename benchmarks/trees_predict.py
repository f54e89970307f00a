"""Batch prediction, per row. Each peer runs the same model on the same float32 rows."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import expit

from benchmarks.harness import agree, heading, measure, peer, row, skip
from benchmarks.trees_workloads import (
    THREADS,
    agree_on_average,
    as_sklearn,
    flows,
    lightgbm_booster,
    node_table,
    shared_forest,
    synthetic,
)
from hedgerow.trees import Forest


def onnx_runtime(forest):
    """The model as ONNX's tree operator."""
    import onnxruntime
    from onnx import TensorProto, helper

    nodes = node_table(forest)
    split = nodes["feature"] >= 0
    leaves = nodes[~split]
    operator = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["margin"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=nodes["tree"].tolist(),
        nodes_nodeids=nodes["node"].tolist(),
        nodes_featureids=nodes["feature"].clip(min=0).tolist(),
        nodes_modes=[b"BRANCH_LEQ" if splits else b"LEAF" for splits in split],
        nodes_values=nodes["threshold"].tolist(),
        nodes_truenodeids=nodes["left"].tolist(),
        nodes_falsenodeids=(nodes["left"] + split).tolist(),
        target_treeids=leaves["tree"].tolist(),
        target_nodeids=leaves["node"].tolist(),
        target_ids=[0] * len(leaves),
        target_weights=leaves["value"].tolist(),
    )
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, forest.n_features])
    margin = helper.make_tensor_value_info("margin", TensorProto.FLOAT, [None, 1])
    opsets = [helper.make_opsetid("ai.onnx.ml", 3), helper.make_opsetid("", 17)]
    graph = helper.make_graph([operator], "trees", [x], [margin])
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda rows: session.run(None, {"x": rows})[0].ravel()


def compiled_booster(booster, folder, sample):
    """TL2cgen with both of its optimisations: annotated branches, integer thresholds."""
    import tl2cgen
    import treelite

    model, library = treelite.frontend.from_lightgbm(booster), Path(folder) / "model.so"
    tl2cgen.annotate_branch(model, tl2cgen.DMatrix(sample), Path(folder) / "branches.json")
    settings = {"parallel_comp": 8, "quantize": 1, "annotate_in": f"{folder}/branches.json"}
    tl2cgen.export_lib(model, "gcc", library, params=settings, nthread=THREADS)
    predictor = tl2cgen.Predictor(library, nthread=THREADS)
    return lambda rows: predictor.predict(tl2cgen.DMatrix(rows), pred_margin=True).ravel()


def attack_share(model):
    return lambda rows: model.predict_proba(rows)[:, 1]


def onedal(booster):
    """Intel's oneDAL, from scikit-learn-intelex. It gives probabilities, not margins."""
    import daal4py

    daal4py.daalinit(THREADS)
    model = daal4py.mb.convert_model(booster)
    return attack_share(model)


def comparer(job, forest, x):
    forest.margin(x[:1])
    ours = measure(lambda: forest.margin(x)).per(len(x))

    def compare(name, predict, check=lambda theirs, ours: agree(theirs, ours, 1e-4)):
        theirs = measure(lambda: predict(x), budget=1).per(len(x))
        row(job, name, theirs, ours, check(theirs.result, ours.result))

    compare("ONNX Runtime", onnx_runtime(forest))
    return compare


def main():
    heading("Prediction, per row in a batch")
    for work in [*flows(), synthetic()]:
        x = work.x_test.astype(np.float32)
        with peer("scikit-learn-intelex"):
            grown = shared_forest(work.x, work.y)
            plain = as_sklearn(grown)
            compare = comparer(f"300 deep trees, {work.name}", Forest.from_sklearn(plain), x)
            compare("scikit-learn-intelex", attack_share(grown), agree_on_average)
            compare("scikit-learn", attack_share(plain))

        booster = lightgbm_booster(work)
        compare = comparer(f"400 boosted trees, {work.name}", Forest.from_lightgbm(booster), x)
        compare("LightGBM", lambda rows, booster=booster: booster.predict(rows, raw_score=True))
        with peer("oneDAL"):
            compare("oneDAL", onedal(booster), lambda p, ours: agree_on_average(p, expit(ours)))
        if not shutil.which("gcc"):
            skip("TL2cgen", "needs gcc")
            continue
        with peer("TL2cgen"), tempfile.TemporaryDirectory() as folder:
            compare("TL2cgen", compiled_booster(booster, folder, work.x))


if __name__ == "__main__":
    main()
