"""`Model.fit` and `evaluate`, against loops that are written out."""

import math
import pickle

import numpy as np
import pytest

import cotan as ct
import cotan.nn.functional as F
from cotan import nn
from cotan.optim import lr_scheduler
from cotan.training import Callback, EarlyStopping, NonFiniteError, SaveBest
from cotan.utils.data import DataLoader, TensorDataset

RANDOM = np.random.default_rng(0)
ARRAYS = RANDOM.normal(size=(22, 4)), RANDOM.integers(0, 3, 22)
X, Y = DATA = ct.tensor(ARRAYS[0]).float(), ct.tensor(ARRAYS[1])


def classifier(*middle, optimizer=ct.optim.Adam, **options):
    ct.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 8), *middle, nn.Tanh(), nn.Linear(8, 3))
    return ct.Model(net, F.cross_entropy, optimizer(net.parameters(), lr=0.1), **options)


def fit(model, *args, **options):
    return model.fit(*args, **{"progress": False} | options)


def assert_same_weights(a, b, **tolerance):
    ct.testing.assert_close(a.net.state_dict(), b.net.state_dict(), **tolerance)


class EachStep(Callback):
    def __init__(self, function):
        self.on_step_end = function


class Scripted(Callback):
    """Logs a score for each epoch, and keeps that epoch's weights."""

    def __init__(self, *scores):
        self.scores, self.biases = scores, []

    def on_epoch_end(self, run, logs):
        logs["score"] = self.scores[run.epoch - 1]
        self.biases.append(run.model.net[0].bias.tolist())


@pytest.mark.parametrize("compiled", [True, False])
def test_it_does_what_the_loop_does(compiled):
    model, plain = classifier(nn.Dropout(0.2), compile=compiled), classifier(nn.Dropout(0.2))
    loader = DataLoader(TensorDataset(X, Y), 8, shuffle=True)
    schedulers = [lr_scheduler.StepLR(each.optimizer, 1, 0.5) for each in (model, plain)]
    ct.manual_seed(1)
    options = {"clip_grad_norm": 0.1, "track_grad_norm": "inf", "log_every": 4}
    history = fit(model, loader, 3, scheduler=schedulers[0], **options)

    ct.manual_seed(1)
    losses, norms = [0, 0, 0], []
    for epoch in range(3):
        for x, y in loader:
            plain.optimizer.zero_grad()
            loss = F.cross_entropy(plain.net(x), y)
            loss.backward()
            norms.append(plain.net[0].weight.grad.abs().max().item())
            nn.utils.clip_grad_norm_(plain.net.parameters(), 0.1)
            plain.optimizer.step()
            losses[epoch] += loss.item() * len(x) / len(X)
        schedulers[1].step()
    assert_same_weights(model, plain)
    assert history["loss"] == pytest.approx(losses)
    assert history.steps["lr"] == {1: 0.1, 4: 0.05, 8: 0.025}
    tracked = {step: norms[step - 1] for step in (1, 4, 8)}
    assert history.steps["grad_inf_norm/0.weight"] == pytest.approx(tracked, rel=1e-5)


def test_each_form_of_data_gives_the_same_run():
    class Samples:
        def __len__(self):
            return len(X)

        def __getitem__(self, i):
            return X[i], Y[i]

    forms = [
        (DATA, {"batch_size": 8, "shuffle": False}),
        (ARRAYS, {"batch_size": 8, "shuffle": False}),
        ((X.tolist(), Y.tolist()), {"batch_size": 8, "shuffle": False}),
        (TensorDataset(X, Y), {"batch_size": 8, "shuffle": False}),
        (Samples(), {"batch_size": 8, "shuffle": False}),
        (DataLoader(TensorDataset(X, Y), 8), {}),
        ([(ARRAYS[0][i : i + 8], ARRAYS[1][i : i + 8]) for i in (0, 8, 16)], {}),
    ]
    models = [classifier() for _ in forms]
    for model, (data, options) in zip(models, forms):
        fit(model, data, 2, **options)
        assert_same_weights(model, models[0], rtol=0, atol=0)
    assert models[0]._gradients.trace_count == 2  # one more for the short batch


def test_shuffling_shows_each_sample_once_in_a_new_order():
    seen = []

    def loss(output, target):
        seen.extend(target.tolist())
        return output.sum()

    model = classifier(compile=False)
    model.loss_fn = loss
    fit(model, (X, ct.arange(22)), 2, batch_size=5)
    assert seen[:22] != seen[22:] and sorted(seen[:22]) == sorted(seen[22:]) == list(range(22))


def test_several_inputs_and_a_loss_for_each_element():
    class Sum(nn.Linear):
        def forward(self, a, named):
            return super().forward(a) + named["b"]

    net = Sum(4, 1)
    model = ct.Model(net, nn.MSELoss(reduction="none"), ct.optim.SGD(net.parameters(), 0.2))
    batch = X, {"b": X[:, :1]}, X.sum(1, keepdim=True)
    assert fit(model, [batch], 80)["loss"][-1] < 1e-6
    assert net.weight.tolist()[0] == pytest.approx([0, 1, 1, 1], abs=1e-2)


def test_evaluate_weighs_a_short_batch_by_its_size_and_restores_the_modes():
    model = classifier(nn.Dropout(), metrics={"hits": "accuracy", "size": lambda out, _: out.abs()})
    model.net[0].eval()
    logits = model.predict(ARRAYS[0])
    expected = {
        "loss": F.cross_entropy(logits, Y).item(),
        "hits": (logits.numpy().argmax(1) == ARRAYS[1]).mean(),
        "size": logits.abs().mean().item(),
    }
    assert model.evaluate(DATA, batch_size=16) == pytest.approx(expected)
    assert [layer.training for layer in model.net] == [False, True, True, True]


def test_the_built_in_metrics():
    scores = ct.tensor([[1.0, 2], [3, 0], [0, 1]])
    assert ct.training.accuracy(scores, ct.tensor([1, 1, -100])).item() == 0.5
    assert ct.training.accuracy(scores, scores.softmax(1)).item() == 1
    assert ct.training.binary_accuracy(scores[:2] - 1, ct.tensor([0, 1, 1, 1])).item() == 0.75


def test_validation_is_measured_and_changes_nothing():
    model = classifier(nn.BatchNorm1d(8), nn.Dropout(), metrics=["accuracy"])
    history = fit(model, DATA, 2, batch_size=8, validation=TensorDataset(X[:9], Y[:9]))
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert history["val_loss"][-1] == pytest.approx(model.evaluate((X[:9], Y[:9]))["loss"])
    plain = classifier(nn.BatchNorm1d(8), nn.Dropout())
    fit(plain, DATA, 2, batch_size=8)
    assert_same_weights(model, plain, rtol=0, atol=0)


def test_a_net_in_eval_mode_trains_but_a_frozen_part_stays_frozen():
    for part, steps in [("", 1), ("1", 0)]:
        model = classifier(nn.BatchNorm1d(8))
        model.net.get_submodule(part).eval()
        with ct.no_grad():
            fit(model, DATA)
        assert model.net[1].num_batches_tracked.item() == steps
        assert not model.net[1].training


def test_when_schedulers_step():
    model = classifier()
    cycle = lr_scheduler.OneCycleLR(model.optimizer, 0.1, total_steps=6)
    fit(model, DATA, 2, batch_size=8, scheduler=cycle)
    decay = lr_scheduler.ExponentialLR(model.optimizer, 0.5)
    fit(model, DATA, batch_size=8, scheduler=decay, scheduler_interval="step")
    plateau = lr_scheduler.ReduceLROnPlateau(model.optimizer)
    history = fit(model, DATA, scheduler=plateau, validation=(X[:5], Y[:5]))
    assert (cycle.last_epoch, decay.last_epoch, plateau.best) == (6, 3, history["val_loss"][0])


def test_lbfgs():
    model, plain = (classifier(optimizer=ct.optim.LBFGS, compile=False) for _ in range(2))
    fit(model, [DATA])

    def closure():
        plain.optimizer.zero_grad()
        loss = F.cross_entropy(plain.net(X), Y)
        loss.backward()
        return loss

    plain.optimizer.step(closure)
    assert_same_weights(model, plain, rtol=0, atol=0)


def test_early_stopping_and_the_best_weights(tmp_path):
    model, script = classifier(), Scripted(1, 3, math.nan, 3.05, 9)
    stopper = EarlyStopping("score", 2, min_delta=0.1, mode="max", restore_best=True)
    callbacks = [script, stopper, SaveBest(tmp_path / "new/best", "score", mode="max")]
    history = fit(model, DATA, 9, callbacks=callbacks)
    assert (len(history["score"]), stopper.best, stopper.best_epoch) == (4, 3, 2)
    assert model.net[0].bias.tolist() == script.biases[1]
    assert ct.load(tmp_path / "new/best")["0.bias"].tolist() == script.biases[3]
    assert len(fit(model, DATA, 9, callbacks=callbacks)["score"]) == 4  # it starts afresh


def test_a_bad_batch_changes_no_weight_and_no_checkpoint(tmp_path):
    model, plain = (classifier(nn.BatchNorm1d(8)) for _ in range(2))
    batches = [DATA, DATA, (X.index_fill(0, ct.tensor([3]), math.nan), Y)]
    message = r"step 3, in epoch 1, the loss is nan: .*parameter '3.bias'.*the batch itself"
    with pytest.raises(NonFiniteError, match=message) as caught:
        fit(model, batches, checkpoint=tmp_path / "run", checkpoint_every=1)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.step, error.parameter) == (3, "3.bias")
    fit(plain, batches[:2])
    assert_same_weights(model, plain, rtol=0, atol=0)
    ct.testing.assert_close(ct.load(tmp_path / "run")["net"], plain.net.state_dict())


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda out, _: (out * 0).sqrt(), "step 1.* the gradient is not finite: .*'2.bias'"),
        (lambda out, _: out + math.inf, "step 1.* the loss is inf: each gradient is finite"),
    ],
)
def test_other_steps_that_are_not_finite(loss, message):
    model = classifier()
    model.loss_fn = loss
    with pytest.raises(NonFiniteError, match=message):
        fit(model, DATA)


@pytest.mark.parametrize(("every", "step"), [(1, 2), (None, 3)])
def test_a_parameter_that_is_not_finite_is_named_and_never_saved(tmp_path, every, step):
    def spoil(run, logs):
        if run.step == 2:
            run.model.net[0].weight.data[0, 0] = math.nan

    options = {"checkpoint": tmp_path / "run", "checkpoint_every": every}
    with pytest.raises(NonFiniteError, match=f"step {step}.*'0.weight' is no"):
        fit(classifier(), [DATA] * 3, callbacks=[EachStep(spoil)], **options)
    assert all(ct.load(path)["net"]["0.weight"].isfinite().all() for path in tmp_path.iterdir())


def test_the_progress_bar(capsys):
    history = classifier().fit(DATA, 2, batch_size=8, validation=DATA)
    printed = capsys.readouterr()
    last = printed.err.splitlines()[-1]
    assert not printed.out and last.startswith("epoch 2/2") and "3/3" in last
    assert f"val_loss={history['val_loss'][-1]:.4g}" in last


def test_the_history_plots_itself(tmp_path):
    history = fit(classifier(metrics="accuracy"), DATA, 3, validation=DATA, track_grad_norm=2)
    figure = history.plot(tmp_path / "history.png")
    titles = [axes.get_title() for axes in figure.axes]
    assert titles == ["loss", "accuracy", "loss", "learning rate", "grad_2.0_norm_total"]
    curves = [list(line.get_ydata()) for line in figure.axes[0].lines]
    assert curves == [history["loss"], history["val_loss"]]
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        (X, {}, TypeError, "must be a tuple"),
        (X, {"epochs": Y}, TypeError, "must be a tuple"),
        ((X,), {}, TypeError, "inputs and then the target"),
        ((X, Y[:5]), {}, ValueError, r"equally long, but are \[22, 4\] and \[5\]"),
        ((X[:0], Y[:0]), {}, ValueError, "no samples"),
        (iter([]), {}, ValueError, "no samples"),
        (DATA, {"validation": []}, ValueError, "no samples"),
        ([DATA], {"batch_size": 4}, ValueError, "batch_size cannot apply"),
        ([DATA], {"shuffle": True}, ValueError, "shuffle cannot apply"),
        (iter([DATA]), {"epochs": 2}, ValueError, "only one epoch"),
        (DATA, {"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        (DATA, {"epochs": 1.5}, TypeError, "epochs must be an integer"),
        (DATA, {"clip_grad_norm": -1}, ValueError, "clip_grad_norm"),
        (DATA, {"track_grad_norm": 0}, ValueError, "norm_type"),
        (DATA, {"resume": True}, ValueError, "needs checkpoint="),
        (DATA, {"checkpoint_every": 5}, ValueError, "needs checkpoint="),
        (DATA, {"checkpoint": "."}, IsADirectoryError, "is a folder"),
        (DATA, {"callbacks": [print]}, TypeError, "not a cotan.training.Callback"),
        (
            DATA,
            {"scheduler": lr_scheduler.StepLR(classifier().optimizer, 1)},
            ValueError,
            "model's",
        ),
    ],
)
def test_mistakes_are_named_before_any_step(data, options, error, message):
    model = classifier()
    with pytest.raises(error, match=message):
        fit(model, data, **options)
    assert not model.optimizer.state


def test_mistakes_in_the_model():
    with pytest.raises(ValueError, match="needs an optimizer"):
        fit(ct.Model(nn.Linear(4, 3), F.cross_entropy), DATA)
    with pytest.raises(ValueError, match="needs a loss_fn"):
        ct.Model(nn.Linear(4, 3)).evaluate(DATA)
    with pytest.raises(ValueError, match="'acc'"):
        classifier(metrics=["acc"])
    with pytest.raises(ValueError, match="need validation data"):
        fit(classifier(), DATA, callbacks=[EarlyStopping()])
