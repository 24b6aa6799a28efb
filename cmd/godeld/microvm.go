package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/daemon/stack"
	microvm "godel.dev/godel/services/microvm-driver"
)

func vmConfig(config stack.Config) microvm.Config {
	return microvm.Config{
		Kernel: cmp.Or(config.VMKernel, config.Home.Path("kernel")), Monitor: config.VMMonitor, TrustEmulation: config.VMTrustEmulation,
		Exclude: strings.FieldsFunc(config.VMExclude, func(letter rune) bool { return letter == ',' }),
	}
}

// wantsVMs reports whether the whole stack has a microVM driver, as it does once there is a kernel.
func wantsVMs(config stack.Config) bool {
	_, err := os.Stat(vmConfig(config).Kernel)
	return config.VMMonitor != "off" && (err == nil || config.VMKernel != "" || config.VMMonitor != microvm.Auto)
}

const kernelCommandName = "microvm-kernel"

func kernelCommand(config *stack.Config) *cobra.Command {
	return &cobra.Command{
		Use: kernelCommandName + " [FILE]", Short: "Prepare the kernel that microVMs boot",
		Long: `Prepare the kernel that microVMs boot, in --vm-kernel. From its next start on, godeld runs the microVM driver too.

Without a FILE it downloads Debian's or Ubuntu's package, and installs nothing. FILE is such a package,
or a vmlinuz or vmlinux whose modules are in ../lib/modules or /lib/modules.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := vmConfig(*config).Kernel
			if err := config.Home.Create(); err != nil {
				return err
			}
			if err := microvm.PrepareKernel(cmd.Context(), dir, append(args, "")[0], os.Stderr); err != nil {
				return err
			}
			fmt.Println(dir)
			return nil
		},
	}
}
