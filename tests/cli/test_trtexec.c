/* trtexec's command line. */
#include "command.h"
#include <math.h>
#include <signal.h>
#include <sys/stat.h>

#define BRIEFLY " --warmUp=0 --duration=0 "
#define PAIR "--onnx=models/pair.onnx" BRIEFLY

static cJSON *read_json(const char *path) {
    static char text[1 << 16];
    read_file(path, text, sizeof text);
    cJSON *json = cJSON_ParseWithOpts(text, NULL, true);
    assert_non_null(json);
    return json;
}

static double number(const cJSON *object, const char *key) {
    assert_true(cJSON_IsNumber(cJSON_GetObjectItem(object, key)));
    return cJSON_GetObjectItem(object, key)->valuedouble;
}

static void assert_json(const char *path, const char *expected) {
    cJSON *json = read_json(path);
    char *text = cJSON_PrintUnformatted(json);
    for (char *c = text; *c; c++)
        *c = *c == '"' ? '\'' : *c;
    assert_holds(text, expected);
    cJSON_free(text);
    cJSON_Delete(json);
}

/* The number that follows `words` on the summary's line with `label`. */
static double figure(const char *label, const char *words) {
    assert_holds(output, label);
    assert_holds(strstr(output, label), words);
    return strtod(strstr(strstr(output, label), words) + strlen(words), NULL);
}

static void assert_near(double value, double expected) {
    assert_true(fabs(value - expected) <= 1e-4 * expected + 2e-6); /* six digits are printed */
}

static void assert_times(int count, bool has_transfers) {
    cJSON *times = read_json("times.json");
    assert_int_equal(cJSON_GetArraySize(times), count);
    double sum = 0, most = 0, copying = 0;
    for (const cJSON *run = times->child; run; run = run->next) {
        assert_true(number(run, "endH2dMs") <= number(run, "startComputeMs") + 1e-2);
        assert_true(number(run, "endComputeMs") <= number(run, "startD2hMs") + 1e-2);
        assert_near(number(run, "latencyMs"),
                    number(run, "h2dMs") + number(run, "computeMs") + number(run, "d2hMs"));
        sum += number(run, "computeMs");
        most = fmax(most, number(run, "computeMs"));
        copying += number(run, "h2dMs") + number(run, "d2hMs");
    }
    cJSON_Delete(times);
    assert_true(sum > 0);
    assert_int_equal(copying > 0, has_transfers);
    assert_near(figure("] GPU Compute Time", "mean = "), sum / count);
    assert_near(figure("] GPU Compute Time", "percentile(100%) = "), most);
    assert_near(figure("Throughput", ": "), count / figure("Total Host Walltime", ": "));
    assert_near(figure("Sample Rate", ": "), 2 * figure("Throughput", ": "));
}

static void assert_streams_work(const char *target) {
    static const struct {
        const char *flags;
        int streams;
        bool has_transfers;
    } ways[] = {{"--useCudaGraph --useSpinWait --noDataTransfers", 1, false},
                {"--includeDataTransfers --infStreams=3", 3, true},
                {"--includeDataTransfers --exposeDMA --noCudaGraph --noSpinWait", 1, true},
                {"--streams 2 --threads", 2, false}};
    char arguments[512];
    save("a.bin", FLOATS(NB_DIMS(2, 2), 5, 6, 7, 8));
    save("b é.npy", FLOATS(NB_DIMS(2, 2), 1, 2, 3, 0.5F));
    snprintf(arguments, sizeof arguments,
             "--onnx=models/pair.onnx --saveEngine=e --target=%s --builderOptimizationLevel=0 "
             "--minShapes=a:1x2 --optShapes=a:2x2 --maxShapes=a:4x2 --buildOnly",
             target);
    assert_runs(arguments, "&&&& PASSED");
    assert_null(strstr(output, "Throughput"));
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        snprintf(arguments, sizeof arguments,
                 "--loadEngine=e %s" BRIEFLY
                 "--iterations=4 --loadInputs=\"a:a.bin,'b:0':b é.npy\" "
                 "--percentile=50,100 --avgRuns=2 --exportTimes=times.json --exportOutput=out.json "
                 "--exportProfile=profile.json",
                 ways[i].flags);
        assert_runs(arguments, "Average on 2 runs");
        assert_times(4 * ways[i].streams, ways[i].has_transfers);
        assert_json("out.json", "[{'name':'difference','dimensions':'2x2','values':[4,4,4,7.5]},"
                                "{'name':'product','dimensions':'2x2','values':[5,12,21,4]}]");
        assert_json("profile.json", "[{'count':4},{'name':'minus (step 0)','timeMs':");
    }
    save("x.bin", FLOATS(NB_DIMS(4), 0, 5, 0, 7));
    snprintf(
        arguments, sizeof arguments,
        "--onnx=models/nonzero.onnx --target=%s --builderOptimizationLevel=0 --loadInputs=x.bin "
        "--includeDataTransfers --infStreams=2 --iterations=2 --dumpOutput" BRIEFLY,
        target);
    assert_runs(arguments, "places: (1x2)\n1 3\n");
}

static void streams_and_transfers_work_on_the_cpu(void **state) {
    (void)state;
    assert_streams_work("cpu");
    assert_runs("--loadEngine=e --warmUp=20 --duration=0.05 --idleTime=10 --iterations=1", NULL);
    assert_true(figure("Warmup completed", "over ") >= 20);
    assert_true(figure("Total Host Walltime", ": ") >= 0.05);
    assert_true(figure("Timing trace", "has ") <= 7);
}

static void streams_and_transfers_work_on_a_gpu(void **state) {
    (void)state;
    use_emulated_gpu();
    assert_streams_work("cuda");
    assert_runs("--loadEngine=e --device=1 --infStreams=2 --threads" BRIEFLY, "Throughput");
}

static void shapes_go_to_the_profile_that_is_used(void **state) {
    (void)state;
    assert_runs(PAIR
                "--saveEngine=e --shapes=a:7x2 --profile=1 --minShapes=*:5x2 --maxShapes=*:8x2 "
                "--profile=0 --optShapes=a:2x2, b:0:2x2 --useProfile=1 "
                "--dumpOptimizationProfile",
                "product: float32 [7,2]");
    assert_holds(output, "a (profile 0): min=2x2, opt=2x2, max=2x2");
    assert_runs("--loadEngine=e --fp16 --noTF32" BRIEFLY, "a batch of 2");
    assert_holds(errors, "--fp16 is ignored");
    assert_holds(errors, "--noTF32 is ignored");
    assert_runs("--loadEngine=e --useProfile=1 --profile=1 --optShapes=a:6x2" BRIEFLY,
                "a batch of 6");
    assert_string_equal(errors, "");
    assert_refuses("--loadEngine=e --shapes=a:7x2", "profile 0");
    assert_refuses("--loadEngine=e --useProfile=2", "has 2 profiles");
    save("a.bin", FLOATS(NB_DIMS(2), 1, 2));
    assert_refuses("--loadEngine=e --loadInputs=a:a.bin", "8 bytes, but float32 [2,2] needs 16");
    assert_holds(output, "&&&& FAILED");
}

static void only_a_batch_is_guessed(void **state) {
    (void)state;
    assert_runs(PAIR, "product: float32 [1,2]");
    assert_holds(errors, "--shapes=\"a:8x2,'b:0':8x2\"");
    assert_refuses("--onnx=models/rankless.onnx", "with --minShapes, --optShapes and --maxShapes");
}

static void a_shape_input_takes_its_values_as_a_shape(void **state) {
    (void)state;
    assert_runs("--onnx=models/reshape.onnx --shapes=size:3x2" BRIEFLY, "reshaped: float32 [3,2]");
    assert_runs("--onnx=models/reshape.onnx --minShapes=size:1x1 --optShapes=size:2x3 "
                "--maxShapes=size:6x6 --shapes=size:6x1" BRIEFLY,
                "reshaped: float32 [6,1]");
}

static void formats_go_by_position(void **state) {
    (void)state;
    save("pixels.raw", ARRAY(NB_UINT8, uint8_t, NB_DIMS(4), 1, 2, 3, 4));
    assert_runs("--onnx=models/image.onnx --inputIOFormats=uint8:hwc8+hwc,int64:chw "
                "--outputIOFormats=fp16:chw --loadInputs=pix*:pixels.raw --dumpOutput" BRIEFLY,
                "positive: (1x2x1x2)\n1 3 2 4\n");
    assert_holds(output, "ids: int64");
    assert_holds(output, "positive: float16");
    assert_holds(errors, "does not suit \"negated\"");
    assert_refuses(PAIR "--inputIOFormats=fp16:chw32", "\"chw32\" is not supported");
    assert_refuses(PAIR "--inputIOFormats=int8:chw", "would need a scale");
    assert_refuses(PAIR "--outputIOFormats=chw,chw,chw", "has 2 outputs");
}

static void build_flags_reach_the_builder(void **state) {
    (void)state;
    write_file("cache", "", 0);
    assert_runs(PAIR "--bf16 --memPoolSize=workspace:0.5G,dlaSRAM:1 --timingCacheFile=cache "
                     "--skipInference --exportLayerInfo=layers.json",
                "cpu, bf16");
    assert_holds(errors, "dlaSRAM is ignored");
    assert_json("cache", "netbuild_timing_cache");
    assert_json("layers.json", "'Layers':['minus (step 0)',");
    assert_json("layers.json", "'Bindings':['a','b:0','difference','product']");
    assert_runs(PAIR "--bf16 --fp16 --workspace=64 --minShapes=a:1x2 --maxShapes=a:3x2 "
                     "--profilingVerbosity=detailed --exportLayerInfo=layers.json --dumpLayerInfo "
                     "--dumpProfile --separateProfileRun",
                "cpu, fp16");
    assert_holds(output, "100.0   Total");
    assert_json("layers.json", "'Outputs':[{'Name':'difference','Dimensions':[-1,2],");
    assert_refuses(PAIR "--layerPrecisions=absent:fp32", "absent");
}

static void tactic_sources_leave_out_libraries(void **state) {
    (void)state;
    static const struct {
        const char *flags;
        bool has_cudnn, has_cublaslt;
    } ways[] = {{"--tacticSources=+CUDNN,-CUBLAS,-JIT_CONVOLUTIONS", true, true},
                {"--tacticSources -cudnn", false, true},
                {"--tacticSources=+CUDNN,-CUBLAS_LT", true, false},
                {"--tacticSources=-CUDNN,-CUBLAS_LT", false, false},
                {"--tacticSources=-CUDNN --exclude-tactics cublaslt", false, false}};
    char arguments[512];
    require_cuda();
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        snprintf(arguments, sizeof arguments,
                 "--onnx=digits/model.onnx --shapes=image:64x1x8x8 --target=cuda --noTF32 "
                 "--buildOnly --profilingVerbosity=detailed --dumpLayerInfo %s",
                 ways[i].flags);
        assert_runs(arguments, "; tactic ");
        assert_int_equal(strstr(output, "cudnn") != NULL, ways[i].has_cudnn);
        assert_int_equal(strstr(output, "cublaslt") != NULL, ways[i].has_cublaslt);
        assert_int_equal(strstr(errors, "CUBLAS is ignored") != NULL, i == 0);
    }
}

static void narrow_types_need_scales(void **state) {
    (void)state;
#define DIGITS "--onnx=digits/model.onnx --shapes=image:1x1x8x8 --skipInference "
    float pixels[64];
    for (int i = 0; i < 64; i++)
        pixels[i] = (float)(i % 7) / 7;
    assert_int_equal(mkdir("samples", 0777), 0);
    save("samples/a.npy",
         &(nb_array){.type = NB_FLOAT32, .shape = NB_DIMS(1, 1, 8, 8), .data = pixels});
    assert_refuses(DIGITS "--int8 --fp16", "--samples");
    assert_runs(DIGITS "--best", "cpu, fp16");
    assert_holds(errors, "--best is FP16");
    assert_runs(DIGITS "--best --samples samples --calib=scales", "cpu, fp16");
    assert_holds(errors, "to int8");
    assert_runs(DIGITS "--int8 --fp8 --calib=scales", NULL);
    assert_holds(errors, "--fp8 is ignored");
    assert_holds(errors, "to int8");
    write_file("theirs", "TRT-8601-EntropyCalibration2\nimage: 3c010a14\n", 45);
    assert_refuses(DIGITS "--int8 --calib=theirs", "a TensorRT calibration cache");
    write_file("edited", "{\n\"a\": 1,\n}\n", 12);
    assert_refuses(DIGITS "--int8 --calib=edited", "line 3 is not JSON");
    assert_runs(DIGITS "--refit --saveEngine=e", NULL);
    assert_runs("refit e", "weight: float32");
}

static void other_flags_get_an_answer(void **state) {
    (void)state;
    assert_runs(PAIR "--buildOnly --explicitBatch --sparsity=enable --maxTactics -1 "
                     "--useDLACore=0 --allowGPUFallback",
                NULL);
    assert_holds(errors, "note: --explicitBatch is ignored: ");
    assert_holds(errors, "note: --maxTactics is ignored: ");
    assert_holds(errors, "note: --useDLACore is ignored: ");
    assert_refuses(PAIR "--sparsity=force", "--sparsity=force is not supported");
    assert_refuses(PAIR "--useDLACore=0", "does not use a DLA");
    assert_misused(PAIR "--saveengin=e", "did you mean --saveEngine?");
    assert_holds(errors, "netbuild trtexec --help");
    assert_runs("help trtexec", "--infStreams=N");
}

static void special_values_mean_what_they_do_to_trtexec(void **state) {
    (void)state;
    assert_runs(PAIR
                "--fp16=true --verbose=1 --threads=ON --dumpOutput= --builderOptimizationLevel=-1 "
                "--iterations=0 --useDLACore=0 --allowGPUFallback=true --runtimePlatform=",
                "Timing trace has 1 queries");
    assert_holds(output, "cpu, fp16");
    assert_holds(output, "product: (1x2)");
    assert_runs(
        PAIR "--shapes= --timingCacheFile= --exportTimes= --profilingVerbosity= --buildOnly", NULL);
    assert_holds(errors, "--exportTimes is ignored: its value is empty");
    assert_int_equal(setenv("HOME", "models", true), 0);
    assert_runs("--onnx=~/pair.onnx --buildOnly", "PASSED");
}

static void a_duration_of_minus_one_runs_until_it_is_stopped(void **state) {
    (void)state;
    /* Once the note is there, it has to outlast two of its rounds. */
    int result =
        system("\"$NETBUILD\" " PAIR "--duration=-1 --idleTime=100 >out 2>notes & "
               "until grep -q 'until it is stopped' notes; do kill -0 $! || exit; sleep 0.1; done; "
               "sleep 2.5; kill $!; wait $!");
    assert_int_equal(WEXITSTATUS(result), 128 + SIGTERM);
}

static void mistakes_are_named_before_any_work(void **state) {
    (void)state;
    static const char *const misuses[][2] = {
        {"--fp16", "--onnx=FILE"},
        {"--fp16 build m.onnx", "the command comes first"},
        {"build m.onnx --saveEngine=e", "trtexec's flags take no command"},
        {"--loadEngine=e --saveEngine=f", "not both"},
        {PAIR "--minShapes=a:x", "--minShapes: \"x\" is not a shape"},
        {PAIR "--memPoolSize=512", "workspace:512M"},
        {PAIR "--percentile=101", "from 0 to 100"},
        {PAIR "--infStreams=0", "whole number"},
        {PAIR "--duration=-2", "0 or more"},
        {PAIR "--builderOptimizationLevel=-2", "from 0 to 5"},
        {PAIR "--fp16=false", "trtexec turns a switch on whatever its value"},
        {PAIR "--noCudaGraph=0", "--noCudaGraph=0 is ambiguous"},
        {PAIR "--useDLACore=0 --allowGPUFallback=no", "--allowGPUFallback=no is ambiguous"},
        {PAIR "--saveEngine=", "needs a value"},
        {PAIR "--tacticSources=CUDNN", "a + or a - in front"},
        {PAIR "--tacticSources=-CUDN", "\"CUDN\" is not known"},
        {PAIR "--tacticSources=-CUDNN,+cudnn", "CUDNN is both added and removed"},
        {PAIR "--useProfile=1", "1 profile"},
        {PAIR "--saveEngine=e --exportTimes=e", "two flags write e"},
        {PAIR "--exportTimes", "needs a value"}};
    for (size_t i = 0; i < COUNT_OF(misuses); i++)
        assert_misused(misuses[i][0], misuses[i][1]);
    assert_refuses(PAIR "--saveEngine=e --exportTimes=absent/t.json", "cannot write");
    assert_refuses(PAIR "--saveEngine=e --loadInputs=a:absent.bin", "absent.bin");
    assert_int_not_equal(access("e", F_OK), 0);
    assert_refuses("--loadEngine=models/pair.onnx", "give it with --onnx");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        COMMAND_TEST(streams_and_transfers_work_on_the_cpu),
        COMMAND_TEST(streams_and_transfers_work_on_a_gpu),
        COMMAND_TEST(shapes_go_to_the_profile_that_is_used),
        COMMAND_TEST(only_a_batch_is_guessed),
        COMMAND_TEST(a_shape_input_takes_its_values_as_a_shape),
        COMMAND_TEST(formats_go_by_position),
        COMMAND_TEST(build_flags_reach_the_builder),
        COMMAND_TEST(tactic_sources_leave_out_libraries),
        COMMAND_TEST(narrow_types_need_scales),
        COMMAND_TEST(other_flags_get_an_answer),
        COMMAND_TEST(special_values_mean_what_they_do_to_trtexec),
        COMMAND_TEST(a_duration_of_minus_one_runs_until_it_is_stopped),
        COMMAND_TEST(mistakes_are_named_before_any_work),
    };
    use_command(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
