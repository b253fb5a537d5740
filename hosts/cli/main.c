#include "cli.h"

int main(int count, char **arguments) {
    os_start_program(&count, &arguments);
    return cli_main(count, arguments);
}
