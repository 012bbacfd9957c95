"""Custom derivatives for the random functions to call. Neither is the true one, so a graph that
lost the rule would give other numbers."""

import cotan as ct


class Cube(ct.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return 2 * x * x * grad


class Bent(ct.nn.Module):
    def forward(self, x):
        return x.tanh()

    def bprop(self, x, out, dout):
        if x[0] > 0.07:
            return (dout * x.cos(),)
        return (dout * out,)
