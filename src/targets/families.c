/* The families of tactics that a build can leave out. Every build of netbuild knows their names,
 * since an engine holds them. */
#include "targets/target.h"
#include <strings.h>

enum { CUBLASLT, CUDNN, CUDNN_ATTENTION };

static const char *const names[] = {[CUBLASLT] = "cublaslt",
                                    [CUDNN] = "cudnn",
                                    [CUDNN_ATTENTION] = "cudnn_attention",
                                    "gemm",
                                    "depthwise",
                                    "planar",
                                    "stem",
                                    "attention",
                                    "widened",
                                    "fused_gemm",
                                    "excitation",
                                    "direct",
                                    "bottleneck",
                                    "squeeze",
                                    "gemv"};

/* 0 if the word names none. */
static nb_families family_named(const char *word, size_t length) {
    for (size_t i = 0; i < NB_COUNT(names); i++)
        if (strlen(names[i]) == length && strncasecmp(word, names[i], length) == 0)
            return 1U << i;
    return 0;
}

nb_label nb_families_names(nb_families families) {
    nb_label label = {""};
    for (size_t i = 0; i < NB_COUNT(names); i++)
        if (families >> i & 1)
            nb_label_append(&label, "%s%s", label.text[0] ? "," : "", names[i]);
    return label;
}

nb_status nb_families_parse(const char *text, nb_families *families) {
    static const char separators[] = ", ";
    nb_status status = NB_OK;
    *families = 0;
    for (size_t length; (length = strcspn(text += strspn(text, separators), separators));
         text += length) {
        nb_families family = family_named(text, length);
        *families |= family == 1U << CUDNN ? family | 1U << CUDNN_ATTENTION : family;
        if (!family && status == NB_OK)
            status =
                NB_INVALID("\"%.*s\" is no family of tactics that can be left out; those are %s",
                           (int)nb_smaller((int64_t)length, 64), text, nb_families_names(~0U).text);
    }
    return status;
}

bool nb_spec_uses(const char *spec, nb_families families) {
    size_t length = strcspn(spec, " ");
    return (family_named(spec, length) & families) ||
           (nb_spec_is(spec, "widened") && spec[length] &&
            nb_spec_uses(spec + length + 1, families));
}

bool nb_spec_calls_vendor(const char *spec) {
    return nb_spec_uses(spec, 1U << CUBLASLT | 1U << CUDNN | 1U << CUDNN_ATTENTION);
}
