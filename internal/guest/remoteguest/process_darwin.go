package remoteguest

import "errors"

func protectFromCommands() (func(func()), error) { return nil, errors.ErrUnsupported }

func pauseCommands([]byte, bool) error { return errors.ErrUnsupported }

func killCommands([]byte) {}

func countOutOfMemory() int { return 0 }
