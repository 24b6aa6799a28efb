package api

// Status says whether the installation works.
type Status struct {
	// Checks has one for the log, one for each service, and one each for the requests that wait and for the archive.
	Checks []Check `json:"checks"`
}

// Check is one part of a Status.
type Check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}
