/* Runs the package in the current folder on input0, input1, ..., writes output0, and exits with the status. */
#include <string.h>

#include "model.h"

static void *read_file(const char *path, size_t bytes) {
    void *data = malloc(bytes);
    FILE *file = fopen(path, "rb");
    if (!file || fread(data, bytes, 1, file) != 1) exit(100);
    fclose(file);
    return data;
}

int main(int count, char **words) {
    const void *inputs[MODEL_INPUT_COUNT] = {
        read_file("input0", MODEL_INPUT_0_BYTES),
        read_file("input1", MODEL_INPUT_1_BYTES),
    };
    void *outputs[MODEL_OUTPUT_COUNT] = {malloc(MODEL_OUTPUT_0_BYTES)};
    char *weights = model_load_weights("model.weights"), *workspace = model_new_workspace();
    if (!weights || !workspace) return 101;
    if (count > 1 && !strcmp(words[1], "misaligned")) workspace += 4;
    if (count > 1 && !strcmp(words[1], "other-weights")) weights[0] ^= 1;

    int status = MODEL_OK;
    for (int call = 0; call < 3 && status == MODEL_OK; call++) status = model_run(weights, workspace, inputs, outputs);
    if (model_supported() == (status == MODEL_UNSUPPORTED_CPU)) return 102;
    FILE *file = fopen("output0", "wb");
    if (status == MODEL_OK) fwrite(outputs[0], MODEL_OUTPUT_0_BYTES, 1, file);
    fclose(file);
    return status;
}
