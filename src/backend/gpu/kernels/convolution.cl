/* It follows product.cl. A matrix of patches is [channels, taps down, taps across, positions]. */

#define CONVOLUTION(name) \
    KERNEL(name, convolution_parameters, BUFFER(a), BUFFER(b), BUFFER(bias), BUFFER(c))
#define TAPS (p.y.taps * p.x.taps)
#define PIXELS (p.y.output * p.x.output)
#define PLANE (p.y.input * p.x.input)

/* The input that an output reads at a tap, and the reverse. They are negative if there is none. */
FUNCTION i64 input_at(convolution_axis axis, i64 output, i64 tap) {
    i64 input = output * axis.stride + tap * axis.dilation - axis.padding;
    return input < axis.input ? input : -1;
}

FUNCTION i64 output_at(convolution_axis axis, i64 input, i64 tap) {
    i64 reach = input + axis.padding - tap * axis.dilation;
    i64 output = axis.stride == 1 ? reach : reach / axis.stride;
    return output * axis.stride == reach && output < axis.output ? output : -1;
}

/* Goes over the taps that pair the pixel with another, at (y, x). */
#define FOR_TAPS(other_at, row, column) \
    for (i64 down = 0; down < p.y.taps; down++) \
        for (i64 across = 0, y = other_at(p.y, row, down), x; y >= 0 && across < p.x.taps; across++) \
            if ((x = other_at(p.x, column, across)) >= 0)
#define TAP (down * p.x.taps + across)

#ifdef ENTRY_convolve
/* a is the input, and b the weight. */
CONVOLUTION(convolve) {
    BEGIN;
    FOR_EACH(i, p.result.count) {
        i64 plane = i / PIXELS, pixel = i % PIXELS, row = pixel / p.x.output, column = pixel % p.x.output;
        i64 input = plane / p.outputs * p.inputs * PLANE;
        i64 weight = plane % (p.groups * p.outputs) * p.inputs * TAPS;
        number sum = 0;
        FOR_TAPS(input_at, row, column) {
            for (i64 k = 0; k < p.inputs; k++)
                sum = fma(READ(a, input + k * PLANE + y * p.x.input + x), READ(b, weight + k * TAPS + TAP), sum);
        }
        PUT(p.result, 0, i, sum);
    }
}
#endif

#ifdef ENTRY_convolve_input_grad
/* a is the output's gradient, and b the weight. */
CONVOLUTION(convolve_input_grad) {
    BEGIN;
    FOR_EACH(i, p.result.count) {
        i64 plane = i / PLANE, pixel = i % PLANE, row = pixel / p.x.input, column = pixel % p.x.input;
        i64 grad = plane / p.inputs * p.outputs * PIXELS;
        i64 weight = (plane / p.inputs % p.groups * p.outputs * p.inputs + plane % p.inputs) * TAPS;
        number sum = 0;
        FOR_TAPS(output_at, row, column) {
            for (i64 k = 0; k < p.outputs; k++)
                sum = fma(READ(a, grad + k * PIXELS + y * p.x.output + x), READ(b, weight + k * p.inputs * TAPS + TAP), sum);
        }
        PUT(p.result, 0, i, sum);
    }
}
#endif

#ifdef ENTRY_convolve_weight_grad
/* a is the output's gradient, and b the input. Slices take turns along a row, and at the rows. */
CONVOLUTION(convolve_weight_grad) {
    BEGIN;
    FOR_EACH(item, p.result.count * p.result.slices) {
        i64 i = item / p.result.slices, slice = item % p.result.slices;
        i64 across = i % p.x.taps, down = i / p.x.taps % p.y.taps, output = i / TAPS / p.inputs;
        i64 input = output / p.outputs * p.inputs + i / TAPS % p.inputs;
        number sum = 0;
        for (i64 line = slice / p.lanes; line < p.images * p.y.output; line += p.result.slices / p.lanes) {
            i64 image = line / p.y.output, row = line % p.y.output, y = input_at(p.y, row, down);
            i64 left = (image * p.groups * p.outputs + output) * PIXELS + row * p.x.output;
            i64 right = (image * p.groups * p.inputs + input) * PLANE + y * p.x.input;
            for (i64 column = slice % p.lanes; y >= 0 && column < p.x.output; column += p.lanes) {
                i64 x = input_at(p.x, column, across);
                if (x >= 0)
                    sum = fma(READ(a, left + column), READ(b, right + x), sum);
            }
        }
        PUT(p.result, slice, i, sum);
    }
}
#endif

#ifdef ENTRY_unfold_patches
KERNEL(unfold_patches, convolution_parameters, BUFFER(images), BUFFER(patches)) {
    BEGIN;
    FOR_EACH(i, p.groups * p.inputs * p.positions) {
        i64 channel = i / p.positions, place = i % p.positions, image = (p.first + place) / PIXELS;
        i64 pixel = (p.first + place) % PIXELS, row = pixel / p.x.output, column = pixel % p.x.output;
        GLOBAL const T *plane = POINTER(const T, images) + (image * p.groups * p.inputs + channel) * PLANE;
        GLOBAL T *next = POINTER(T, patches) + channel * TAPS * p.positions + place;
        for (i64 down = 0; down < p.y.taps; down++)
            for (i64 across = 0; across < p.x.taps; across++, next += p.positions) {
                i64 y = input_at(p.y, row, down), x = input_at(p.x, column, across);
                *next = y >= 0 && x >= 0 ? plane[y * p.x.input + x] : (T)0;
            }
    }
}
#endif

#ifdef ENTRY_fold_patches
/* a is wide patches of whole images. Each element gathers its own terms, so their order is fixed. */
CONVOLUTION(fold_patches) {
    BEGIN;
    i64 channels = p.groups * p.chunk_inputs;
    FOR_EACH(i, p.positions / PIXELS * channels * PLANE) {
        i64 pixel = i % PLANE, row = pixel / p.x.input, column = pixel % p.x.input;
        i64 channel = i / PLANE % channels, image = i / PLANE / channels;
        GLOBAL const number *patches = POINTER(const number, a) + channel * TAPS * p.positions + image * PIXELS;
        number sum = 0;
        FOR_TAPS(output_at, row, column) {
            sum += patches[TAP * p.positions + y * p.x.output + x];
        }
        i64 group = (p.first / PIXELS + image) * p.groups + channel / p.chunk_inputs;
        PUT(p.result, 0, (group * p.inputs + p.first_input + channel % p.chunk_inputs) * PLANE + pixel, sum);
    }
}
#endif

#ifdef ENTRY_place_outputs
/* a is wide, and [channels, positions]. */
CONVOLUTION(place_outputs) {
    BEGIN;
    i64 channels = p.groups * p.outputs;
    FOR_EACH(i, channels * p.positions) {
        i64 position = p.first + i % p.positions;
        PUT(p.result, 0, (position / PIXELS * channels + i / p.positions) * PIXELS + position % PIXELS, POINTER(const number, a)[i]);
    }
}
#endif
