// Package sudo is the default template's sudo. The host's own may be missing or unreadable, and would
// bring the host's rules. This one lets the sandbox's user do anything in the sandbox, and asks for nothing.
// It keeps the environment, which has the way to the network.
package sudo

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"godel.dev/godel/internal/base/account"
	"godel.dev/godel/internal/wire/guestwire"
)

// Program is the name under which godel-guest is sudo.
const Program = "sudo"

const usage = "usage: sudo [-EHknSv] [-u USER] [-g GROUP] [-D FOLDER] [-i | -s] [NAME=VALUE...] [COMMAND...]"

// options are a command line's.
type options struct {
	user, group, dir        string
	login, shell, keepsHome bool
	// idle is for the options that do something else than run a command.
	idle     bool
	settings []string
	command  []string
}

// longOptions maps those of the usual sudo to its letters.
var longOptions = map[string]byte{
	"user": 'u', "group": 'g', "chdir": 'D', "prompt": 'p', "login": 'i', "shell": 's', "preserve-env": 'E', "set-home": 'H', "non-interactive": 'n',
	"stdin": 'S', "askpass": 'A', "validate": 'v', "list": 'l', "reset-timestamp": 'k', "remove-timestamp": 'K', "version": 'V', "help": 'h',
}

// parse returns the text to print if that is all there is to do.
func parse(args []string) (o options, text string, err error) {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		letters := args[0][1:]
		if args = args[1:]; letters == "-" {
			break
		}
		if long, isLong := strings.CutPrefix(letters, "-"); isLong {
			name, value, _ := strings.Cut(long, "=")
			if letters = string(cmp.Or(longOptions[name], '?')); name != "preserve-env" {
				letters += value
			}
		}
		for letters != "" {
			letter := letters[0]
			letters = letters[1:]
			if target, takesValue := map[byte]*string{'u': &o.user, 'g': &o.group, 'D': &o.dir, 'p': new(string)}[letter]; takesValue {
				if letters == "" && len(args) > 0 {
					letters, args = args[0], args[1:]
				}
				*target, letters = letters, ""
			} else if text, err = o.set(letter); text != "" || err != nil {
				return o, text, err
			}
		}
	}
	for ; len(args) > 0 && strings.Index(args[0], "=") > 0 && !strings.Contains(strings.SplitN(args[0], "=", 2)[0], "/"); args = args[1:] {
		o.settings = append(o.settings, args[0])
	}
	if o.command = args; len(args) == 0 && !o.login && !o.shell && !o.idle {
		return o, "", errors.New(usage)
	}
	return o, "", nil
}

func (o *options) set(letter byte) (text string, err error) {
	switch letter {
	case 'i':
		o.login = true
	case 's':
		o.shell = true
	case 'E':
		o.keepsHome = true
	case 'H':
		o.keepsHome = false
	case 'v', 'k', 'K':
		o.idle = true
	case 'n', 'S', 'A':
	case 'l':
		return "(ALL : ALL) NOPASSWD: ALL", nil
	case 'V':
		return "Sudo version godel", nil
	case 'h':
		return usage, nil
	default:
		return "", errors.New(usage)
	}
	return "", nil
}

// Run returns only if it runs no command. permitted is the one user, beside root, who may use it.
func Run(args []string, permitted int) error {
	o, text, err := parse(args)
	switch {
	case err != nil:
		return err
	case text != "":
		_, err = fmt.Println(text)
		return err
	case os.Geteuid() != 0:
		return errors.New("this process cannot become root; either it has given up that right, or the host has no ids for other users, which `godel doctor` explains")
	case os.Getuid() != 0 && os.Getuid() != permitted:
		return fmt.Errorf("the user %d may not use sudo", os.Getuid())
	case len(o.command) == 0 && !o.login && !o.shell:
		return nil
	}
	if err := openSystem(); err != nil {
		return err
	}
	tables := account.Local()
	if o.user == "" && o.group != "" {
		o.user = strconv.Itoa(os.Getuid())
	}
	user, err := tables.Resolve(strings.TrimPrefix(o.user, "#") + ":" + strings.TrimPrefix(o.group, "#"))
	if err != nil {
		return err
	}
	o.setEnvironment(tables, user)
	if err := become(user); err != nil {
		return fmt.Errorf("becoming %s: %w", o.user, err)
	}
	return o.exec(user)
}

// openSystem waits until the system folders can be written. In a network of a command's own making they already can.
func openSystem() error {
	guest, err := net.Dial("unix", guestwire.SystemSocket)
	if err != nil {
		return nil
	}
	defer guest.Close()
	if failure, _ := io.ReadAll(guest); len(failure) > 0 {
		return errors.New(string(failure))
	}
	return nil
}

func (o options) setEnvironment(tables account.Tables, user account.User) {
	caller, _ := tables.Resolve(strconv.Itoa(os.Getuid()))
	env := user.Variables()
	if o.keepsHome && !o.login {
		delete(env, "HOME")
	}
	env["SUDO_USER"], env["SUDO_UID"], env["SUDO_GID"] = caller.Name, strconv.Itoa(os.Getuid()), strconv.Itoa(os.Getgid())
	env["SUDO_COMMAND"] = strings.Join(o.command, " ")
	if os.Getenv("PATH") == "" {
		env["PATH"] = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	}
	for _, setting := range o.settings {
		name, value, _ := strings.Cut(setting, "=")
		env[name] = value
	}
	for name, value := range env {
		_ = os.Setenv(name, value)
	}
}

func become(user account.User) error {
	groups := []int{user.GID}
	for _, group := range user.Groups {
		groups = append(groups, int(group))
	}
	return errors.Join(syscall.Setgroups(groups), syscall.Setgid(user.GID), syscall.Setuid(user.UID))
}

func (o options) exec(user account.User) error {
	argv := o.command
	if o.login || o.shell {
		argv = []string{cmp.Or(user.Shell, "/bin/sh")}
		if o.login {
			argv = append(argv, "-l")
			_ = os.Chdir(user.Home)
		} else {
			argv[0] = cmp.Or(os.Getenv("SHELL"), argv[0])
		}
		if len(o.command) > 0 {
			argv = append(append(argv, "-c", `"$0" "$@"`), o.command...)
		}
	}
	if o.dir != "" {
		if err := os.Chdir(o.dir); err != nil {
			return err
		}
	}
	program, err := exec.LookPath(argv[0])
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%s: command not found", argv[0])
	} else if err != nil && !errors.Is(err, exec.ErrDot) {
		return err
	}
	if err = syscall.Exec(program, argv, os.Environ()); errors.Is(err, syscall.ENOEXEC) {
		err = syscall.Exec("/bin/sh", append([]string{"sh", program}, argv[1:]...), os.Environ())
	}
	return fmt.Errorf("%s: %w", argv[0], err)
}
