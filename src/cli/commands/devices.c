/* netbuild devices */
#include "cli/commands/commands.h"
#include "cli/output/description.h"
#include <stdio.h>

static nb_status add_devices(nb_target target, cJSON *devices) {
    int32_t count = 0;
    nb_status status = nb_target_get_device_count(target, &count);
    for (int32_t i = 0; status == NB_OK && i < count; i++) {
        nb_device_info info;
        status = nb_target_get_device_info(target, i, &info);
        if (status != NB_OK)
            break;
        cJSON *device = cJSON_CreateObject();
        cJSON_AddStringToObject(device, "name", info.name);
        cJSON_AddNumberToObject(device, "memory_bytes", (double)info.memory);
        cJSON_AddNumberToObject(device, "processors", info.processors);
        if (info.compute_capability)
            cJSON_AddNumberToObject(device, "compute_capability", info.compute_capability / 10.0);
        cJSON_AddStringToObject(device, "libraries", info.libraries);
        cJSON_AddItemToArray(devices, device);
    }
    return status;
}

static void print_target(const cJSON *target) {
    int number = 0;
    CLI_EACH (device, target, "devices") {
        double capability = cli_member(device, "compute_capability")
                                ? cli_number_of(device, "compute_capability")
                                : 0;
        const char *libraries = cli_text_of(device, "libraries");
        printf("%s %d: %s\n  %s, %s%s\n  libraries: %s\n", cli_text_of(target, "target"), number++,
               cli_text_of(device, "name"),
               cli_counted((int64_t)cli_number_of(device, "processors"),
                           capability > 0 ? "multiprocessor" : "thread"),
               cli_bytes_text(cli_number_of(device, "memory_bytes")),
               capability > 0 ? cli_format(", compute capability %.1f", capability) : "",
               libraries[0] ? libraries : "none");
    }
    if (cli_member(target, "unavailable"))
        printf("%s: unavailable: %s\n", cli_text_of(target, "target"),
               cli_text_of(target, "unavailable"));
}

cli_status cli_devices(const cli_options *options) {
    static const nb_target all[] = {NB_TARGET_CUDA, NB_TARGET_CPU};
    cJSON *report = cJSON_CreateObject(), *targets = cJSON_AddArrayToObject(report, "targets");
    cli_status status = CLI_OK;
    for (size_t i = 0; i < CLI_COUNT(all); i++) {
        if (options->target != NB_TARGET_DEFAULT && options->target != all[i])
            continue;
        const char *name = all[i] == NB_TARGET_CUDA ? "cuda" : "cpu";
        cJSON *target = cJSON_CreateObject();
        cJSON_AddItemToArray(targets, target);
        cJSON_AddStringToObject(target, "target", name);
        if (add_devices(all[i], cJSON_AddArrayToObject(target, "devices")) != NB_OK) {
            cJSON_AddStringToObject(target, "unavailable", nb_last_error());
            status = options->target ? CLI_FAIL("the %s target is unavailable", name) : CLI_OK;
        }
        if (!options->json)
            print_target(target);
    }
    if (options->json)
        cli_print_json(report);
    cJSON_Delete(report);
    return status;
}
