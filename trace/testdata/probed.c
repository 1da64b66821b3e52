// Has USDT probes, of which one is passed by unless a tracer has raised its semaphore. With an argument it goes on for ever.
#define _SDT_HAS_SEMAPHORES 1
#include <stdio.h>
#include <sys/sdt.h>
#include <unistd.h>

__attribute__((section(".probes"))) volatile unsigned short shop_sale_semaphore, shop_audit_semaphore;
long stock[4] = {10, 20, 30, 40};

int main(int argc, char **argv) {
	setlinebuf(stdout);
	do {
		volatile short local = -3;
		STAP_PROBE4(shop, sale, argc - 2, local, stock[2], "tea");
		if (shop_audit_semaphore) STAP_PROBE1(shop, audit, 42);
		if (argc > 1) printf("audited %d\n", shop_audit_semaphore), usleep(20000);
	} while (argc > 1);
}
