// Stands in for the loader, so that the kernel and the module can run as one program.
int init_module(void);
void serve(void);

void _start(void) {
    init_module();
    serve();
}
