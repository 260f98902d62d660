/* trtexec's flags that have no counterpart. One that changes only how TensorRT goes about its work
 * is ignored with a note. One that changes the results, or promises a file or a check, is refused.
 */
#include "cli/trtexec/trtexec.h"
#include <string.h>
#include <strings.h>

typedef struct {
    const char *names; /* each followed by a space */
    bool is_refused;
    const char *reason;
} answer;

static const answer answers[] = {
    {"--explicitBatch --maxBatch ", false, "the batch is an axis of the inputs' shapes"},
    {"--stronglyTyped ", false,
     "a model keeps its own types unless a flag such as --fp16 is given"},
    {"--precisionConstraints --strictTypes ", false, "--layerPrecisions is always obeyed"},
    {"--calibProfile --minShapesCalib --optShapesCalib --maxShapesCalib ", false,
     "calibration runs at the samples' own shapes"},
    {"--directIO ", false, "a layout is changed only where the tactic needs it"},
    {"--sparsity ", false, "there are no sparse tactics"},
    {"--maxTactics --avgTiming --minTiming --heuristic --tilingOptimizationLevel "
     "--l2LimitForTiling ",
     false, "--builderOptimizationLevel says how many tactics are timed"},
    {"--noBuilderCache --noCompilationCache ", false,
     "nothing is kept between builds, except in --timingCacheFile"},
    {"--versionCompatible --vc --hardwareCompatibilityLevel --excludeLeanRuntime --useRuntime "
     "--leanDLLPath ",
     false, "every engine loads on other GPUs, and in later versions of netbuild"},
    {"--stripWeights --stripAllWeights --weightless ", false, "an engine holds its weights"},
    {"--allowWeightStreaming --weightStreamingBudget ", false, "all weights stay on the GPU"},
    {"--maxAuxStreams ", false, "a context uses only the stream that it is given"},
    {"--allocationStrategy --useManagedMemory --persistentCacheRatio --monitorMemory ", false,
     "a context has one arena of ordinary device memory, whose size is printed"},
    {"--sleepTime ", false, "runs start at once; --idleTime puts a pause between them"},
    {"--tempdir --tempfileControls ", false, "no code is written to temporary files"},
    {"--asyncFileReader ", false, "an engine's file is mapped into memory"},
    {"--setPluginsToSerialize --ignoreParsedPluginLibs ", false,
     "an engine holds no plugin's code; load the library with the engine"},
    {"--pluginInstanceNorm --pi --decomposableAttentions ", false,
     "netbuild has one form of that operator for each target"},
    {"--preview --distributiveIndependence --runtimePlatform ", false,
     "it is a setting of TensorRT's builder"},
    {"--useDLACore --allowGPUFallback --layerDeviceTypes --adjustForDLA --reportCapabilityDLA "
     "--uint8AsymmetricQuantizationDLA ",
     false, "netbuild does not use a DLA"},

    {"--uff --uffInput --uffNHWC --deploy --model --output ", true,
     "netbuild reads only ONNX; convert the model, and give it with --onnx"},
    {"--batch ", true, "give the batch as an axis, as in --shapes=input:8x3x224x224"},
    {"--int4 ", true, "weights have 4 bits where the model's own DequantizeLinear nodes say so"},
    {"--buildDLAStandalone ", true, "netbuild does not use a DLA"},
    {"--safe --consistency --restricted --safetyPlugins --dumpKernelText --remoteAutoTuningConfig ",
     true, "netbuild has no safety-certified runtime"},
    {"--cpuOnly ", true, "to build with no GPU, give --target=cuda --skipInference"},
    {"--errorOnTimingCacheMiss ", true, "a tactic that the cache lacks is timed, and added to it"},
    {"--enablePluginOverride ", true, "a plugin serves only what netbuild does not define"},
    {"--getPlanVersionOnly ", true, "`netbuild inspect ENGINE` tells what an engine was built for"},
    {"--refitFromOnnx --dumpRefit --timeRefit ", true, "`netbuild refit` replaces weights"},
    {"--dumpRawBindingsToFile ", true,
     "`netbuild run --output-dir DIR --output-format raw` writes the outputs"},
    {"--markDebug --markUnfusedTensorsAsDebugTensors --saveDebugTensors --saveAllDebugTensors ",
     true, "`netbuild compare` and `netbuild run --check-finite` look at the tensors inside"},
    {"--loadRefOutputs --refPair --accuracyAlgorithm --accuracyThreshold --atol --rtol ", true,
     "`netbuild verify` checks outputs against expected ones"},
    {"--tuneBuildRoutes --tuneBuildRouteFile --tuningSearch --tuningCacheFile --tuningTimeOut "
     "--tuningResultFile --saveAllEngines --dryRun --continue --helpBuildRoute --setBuildRoute ",
     true, "there are no build routes; --builderOptimizationLevel=5 times every tactic"},
};

const char **trt_foreign_names(size_t *count) {
    const char *all = "";
    for (size_t i = 0; i < CLI_COUNT(answers); i++)
        all = cli_join(all, "", answers[i].names);
    const char **names = CLI_NEW(const char *, strlen(all));
    *count = 0;
    for (char *rest = cli_format("%s", all); *rest;)
        names[(*count)++] = strsep(&rest, " ");
    return names;
}

/* Why a flag that is harmless otherwise cannot be ignored with this value, or NULL. */
static const char *objection(const char *name, const char *value, bool may_leave_dla) {
    if (!strcmp(name, "--sparsity") && !strcasecmp(value, "force"))
        return "netbuild never prunes a model's weights";
    if (!strcmp(name, "--runtimePlatform") && value[0] && strcasecmp(value, "SameAsBuild") != 0)
        return "netbuild runs on Linux only";
    if (!strcmp(name, "--useDLACore") && value[0] != '-' && !may_leave_dla)
        return "netbuild does not use a DLA; with --allowGPUFallback all runs on the GPU";
    return NULL;
}

cli_status trt_answer_foreign(const char *name, const char *value, bool may_leave_dla) {
    const answer *found = answers;
    while (!strstr(found->names, cli_format("%s ", name)))
        found++;
    const char *reason = objection(name, value, may_leave_dla);
    if (reason || found->is_refused)
        return CLI_FAIL("%s is not supported: %s", reason ? cli_join(name, "=", value) : name,
                        reason ? reason : found->reason);
    cli_say("note: %s is ignored: %s", name, found->reason);
    return CLI_OK;
}
