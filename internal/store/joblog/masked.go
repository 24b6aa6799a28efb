package joblog

import (
	"cmp"
	"io"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/base/mask"
)

// ScanWithout is Scan with stars for the values of variables.
func ScanWithout(variables map[string]string, file io.Reader, offset int64, emit func(frame.Kind, []byte) error) error {
	values := mask.Variables(variables)
	if len(values) == 0 {
		return Scan(file, offset, emit)
	}
	from := max(offset-mask.Lookback, 0)
	output := mask.New(values...).Output(mask.OutputOptions{From: from, Offset: offset, Patience: time.Second, Strict: true}, emit)
	err := Scan(file, from, output.Write)
	closeErr := output.Close(err == nil)
	return cmp.Or(err, closeErr)
}
