/* Ports follow the file of devices while a program runs. */
#pragma once

enum { PORT_CHECK_NS = 250000000 };

/* Once, when sysfs has been made. */
void ports_start_following(void);

/* Takes the file's new values, if it has any. It takes the fabric's lock. */
void ports_follow(void);
