package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/pkg/api"
)

func verifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "verify [FOLDER] [flags]", Short: "Check the archive, with no server",
		Long: `Check that the archive is as it was sealed, and name each record that is not. It exits with 1 if any is.

The folder is "audit" in the blob folder, by default the local stack's. Without --head and --key, the
last head and the keys in $GODEL_HOME are used.`,
		Example: "  godel audit verify\n  godel audit verify /mnt/copy/audit --head head.json", Args: argCount(0, 1),
	}
	headFile := command.Flags().String("head", "", "a `file` from 'godel audit head', whose key is trusted and whose segment the archive must reach")
	keys := command.Flags().StringSlice("key", nil, "trust only these public `keys`, in hex")
	asJSON := jsonFlag(command)
	command.RunE = func(cmd *cobra.Command, args []string) error {
		checked, head, err := findArchive(strings.Join(args, ""), *headFile, *keys)
		if err != nil {
			return err
		}
		report, err := checked.Verify(cmd.Context(), head)
		switch {
		case err != nil:
			return err
		case report.Segments == 0 && len(report.Problems) == 0:
			return fmt.Errorf("%s holds no archive; `godel audit head` seals what the log has", checked.Dir)
		case *asJSON:
			err = printJSON(report)
		default:
			printVerdict(report, head)
		}
		if err == nil && len(report.Problems) > 0 {
			return errors.New("the archive is not as it was sealed")
		}
		return err
	}
	return command
}

// findArchive fills in from the home what the user has left open.
func findArchive(dir, headFile string, keys []string) (found auditlog.Archive, head api.Seal, err error) {
	for _, key := range keys {
		if found.Keys = append(found.Keys, strings.ToLower(key)); !auditlog.IsKey(key) {
			return found, head, fmt.Errorf("--key: %.80q is not 64 hex digits", key)
		}
	}
	if headFile != "" {
		if head, err = auditlog.ReadHead(headFile); err != nil {
			return found, head, fmt.Errorf("--head: %w", err)
		}
		if len(keys) == 0 {
			found.Keys = []string{head.Key}
		}
	}
	if found.Dir = dir; dir != "" {
		// The blob folder will do too.
		if _, err := os.Stat(auditlog.Dir(dir)); err == nil {
			found.Dir = auditlog.Dir(dir)
		}
		if _, err := os.Stat(dir); err != nil || len(found.Keys) > 0 {
			return found, head, err
		}
	}
	state, err := home.Find()
	if err != nil {
		return found, head, err
	}
	if found.Dir = cmp.Or(found.Dir, auditlog.Dir(blobDirOf(state))); len(found.Keys) > 0 {
		return found, head, nil
	}
	if found.Keys, err = auditlog.ReadKeys(state.Path(auditlog.KeysFile)); err != nil {
		return found, head, err
	} else if len(found.Keys) == 0 {
		return found, head, fmt.Errorf("no audit service has run in %s, so say whose signature to trust: give --head or --key", state)
	}
	if head, err = auditlog.ReadHead(state.Path(auditlog.HeadFile)); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return found, head, err
}

func blobDirOf(state home.Home) string {
	const variable = "GODEL_BLOB_DIR"
	dir := state.Path("blobs")
	last, _ := state.Stack()
	for _, setting := range last.Settings {
		if value, found := strings.CutPrefix(setting, variable+"="); found {
			dir = value
		}
	}
	return cmp.Or(os.Getenv(variable), dir)
}

func printVerdict(report auditlog.Report, head api.Seal) {
	for _, problem := range report.Problems {
		fmt.Println(plain(problem.File + ": " + problem.Message))
	}
	for _, segment := range report.Branches {
		fmt.Printf("note: the log was replaced before segment %d, by a backup or an empty one\n", segment)
	}
	if len(report.Problems) > 0 {
		return
	}
	fmt.Printf("ok: %d records in %d segments, up to %s, signed by %s\n", report.Records, report.Segments, localTime(report.Head.Until), report.Head.Key)
	if head.Segment == 0 {
		fmt.Println("note: without --head, a cut tail would not show")
	}
}
