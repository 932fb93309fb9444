/* usage: nfs-client opens|writes FIRST_NODE COUNT
 * Asks the NFS server on loopback for what COUNT nodes ask in an idle tick, or in a heartbeat's report. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include <nfsc/libnfs.h>

static struct nfs_context *nfs;

static void must(int result) {
    if (result >= 0) return;
    fprintf(stderr, "nfs-client: %s\n", nfs_get_error(nfs));
    exit(1);
}

/* The client's cache has the content, so the server sees OPEN, GETATTR and CLOSE. */
static void read_trigger(void) {
    struct nfsfh *file;
    struct nfs_stat_64 status;
    must(nfs_open(nfs, "/update_trigger", O_RDONLY, &file));
    must(nfs_fstat64(nfs, file, &status));
    must(nfs_close(nfs, file));
}

static void write_report(int node) {
    /* As large as a report with ten filesystems. */
    static char report[1700];
    char temporary[64], name[64];
    struct nfsfh *file;
    struct nfs_stat_64 status;
    snprintf(temporary, sizeof temporary, "/update_status/.n%d.json.tmp", node);
    snprintf(name, sizeof name, "/update_status/n%d.json", node);
    must(nfs_stat64(nfs, "/update_status", &status));
    nfs_stat64(nfs, temporary, &status);
    must(nfs_create(nfs, temporary, O_WRONLY | O_EXCL, 0600, &file));
    must(nfs_pwrite(nfs, file, 0, sizeof report, report));
    must(nfs_fchmod(nfs, file, 0644));
    must(nfs_fsync(nfs, file));
    must(nfs_close(nfs, file));
    must(nfs_rename(nfs, temporary, name));
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    const int first = atoi(argv[2]), count = atoi(argv[3]);
    nfs = nfs_init_context();
    const struct nfs_url *url = nfs_parse_url_dir(nfs, "nfs://127.0.0.1/export?version=4");
    must(nfs_mount(nfs, url->server, url->path));
    for (int node = first; node < first + count; node++) {
        if (strcmp(argv[1], "opens") == 0) read_trigger();
        else write_report(node);
    }
    return 0;
}
