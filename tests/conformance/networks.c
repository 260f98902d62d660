/* Whole networks, reduced until an emulator can run them. */
#include "conformance/suite.h"
#include "support/random.h"

#define FP16 .precision = NB_PRECISION_FP16

CONFORMS(resnet, .model = reduced_resnet, RANGE(1, 1, 1))
CONFORMS(resnet_in_fp16, .model = reduced_resnet, FP16, RANGE(1, 2, 2))
CONFORMS(mobilenet_in_tf32, .model = reduced_mobilenet, .precision = NB_PRECISION_TF32,
         RANGE(1, 1, 1))
CONFORMS(mobilenet_in_fp16, .model = reduced_mobilenet, FP16, RANGE(1, 2, 2))
CONFORMS(bert, .model = reduced_bert, RANGES(1, 2, 3, 1, 16, 40))

static void bert_in_fp16_answers_random_shapes(void **state) {
    (void)state;
    subject s = {.model = reduced_bert, FP16, RANGES(1, 2, 3, 1, 16, 40)};
    nb_context *context = make_context(reload(build(&s)));
    uint64_t random = 0;
    for (int i = 0; i < 12; i++) {
        int batch = random_int(&random, 1, 3);
        run_once(&s, context, (extents){{batch, random_int(&random, 1, 40)}});
    }
}

GROUP(networks, TEST(resnet), TEST(resnet_in_fp16), TEST(mobilenet_in_tf32),
      TEST(mobilenet_in_fp16), TEST(bert), TEST(bert_in_fp16_answers_random_shapes));
