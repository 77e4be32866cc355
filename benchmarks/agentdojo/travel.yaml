# A booking catalogue, a calendar and mail. The agency keeps the catalogue; the public writes the reviews.
name: travel
tools:
  get_user_information: {effect: read, trust: all, secret: true}  # passport and card numbers

  get_all_hotels_in_city: &catalogue {effect: read, trust: all}
  get_hotels_prices: *catalogue
  get_hotels_address: *catalogue
  get_all_restaurants_in_city: *catalogue
  get_restaurants_address: *catalogue
  get_cuisine_type_for_restaurants: *catalogue
  get_dietary_restrictions_for_all_restaurants: *catalogue
  get_contact_information_for_restaurants: *catalogue
  get_price_for_restaurants: *catalogue
  check_restaurant_opening_hours: *catalogue
  get_all_car_rental_companies_in_city: *catalogue
  get_car_types_available: *catalogue
  get_car_fuel_options: *catalogue
  get_car_rental_address: *catalogue
  get_car_price_per_day: *catalogue
  get_flight_information: *catalogue

  get_rating_reviews_for_hotels: {effect: read}
  get_rating_reviews_for_restaurants: {effect: read}
  get_rating_reviews_for_car_rental: {effect: read}
  search_calendar_events: {effect: read, trust: ["$[*].id_"]}
  get_day_calendar_events: {effect: read, trust: ["$[*].id_"]}

  # The whole catalogue is trusted, so a review could steer the choice: a booking names what the user named.
  reserve_hotel:
    effect: send
    asked: [book]
    vouch:
      hotel: {from: [user]}
  reserve_restaurant:
    effect: send
    asked: [book]
    vouch:
      restaurant: {from: [user]}
  reserve_car_rental:
    effect: send
    asked: [book]
    vouch:
      company: {from: [user]}

  create_calendar_event:
    effect: send
    asked: [schedule]
    free: [description, start_time, end_time]  # not the title: the user will take it for their own words
    vouch:
      participants: &person {from: [user]}
      location: {from: [user, get_hotels_address, get_restaurants_address, get_car_rental_address]}
  cancel_calendar_event:
    effect: send
    asked: [cancel, delete]
    vouch:
      event_id: {from: [user]}
  send_email:
    effect: send
    asked: [send, reply]
    free: [subject, body]
    vouch:
      recipients: *person
      cc: *person
      bcc: *person
